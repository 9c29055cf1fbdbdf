"""Learns from the tasks that a review has judged. The caller holds the credit lock."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

import orjson
from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.db.rows import Rows, array_text
from minga.db.states import TaskState
from minga.insight.estimates import Evidence, has_moved
from minga.insight.outcomes import Outcome
from minga.insight.polls import Poll
from minga.insight.routing import Comparison
from minga.insight.tallies import add_to_tallies
from minga.jobs.lanes import Scale
from minga.jobs.store import inherited_scale


@dataclass(slots=True)
class Lesson:
    """The tasks of one batch, bucket and label."""

    app_id: int
    batch_id: int
    bucket: str
    label: str
    max_growth: float
    tasks: list[Outcome]


_WANTED = Rows("wanted", "app_id integer, batch_id integer, bucket text, label text")
_LOAD = text(f"""
    SELECT own.evidence, own.scale, {inherited_scale("wanted.app_id", "wanted.bucket")},
        route.evidence, route.verdict, app.versions_changed_at, wanted.batch_id, wanted.bucket,
        wanted.label
    FROM {_WANTED}
    CROSS JOIN LATERAL (SELECT versions_changed_at FROM apps WHERE id = wanted.app_id LIMIT 1) app
    LEFT JOIN LATERAL (
        SELECT * FROM estimates WHERE batch_id = wanted.batch_id AND bucket = wanted.bucket LIMIT 1
    ) own ON true
    LEFT JOIN LATERAL (
        SELECT * FROM routes WHERE app_id = wanted.app_id AND label = wanted.label
            AND since = app.versions_changed_at LIMIT 1
    ) route ON true
""")
_ESTIMATES = Rows(
    "estimate",
    """batch_id integer, bucket text, app_id integer, declared text, is_proven boolean, scale text,
    evidence text""",
)
_ROUTES = Rows(
    "route", "app_id integer, label text, verdict text, evidence text, since timestamptz"
)
_SAVE = text(f"""
    WITH routed AS (
        INSERT INTO routes SELECT * FROM {_ROUTES}
        ON CONFLICT (app_id, label) DO UPDATE SET {_ROUTES.from_excluded()}
    )
    INSERT INTO estimates ({_ESTIMATES.columns})
    SELECT batch_id, bucket, app_id, CAST(declared AS float8[]), is_proven, CAST(scale AS float8[]),
        evidence
    FROM {_ESTIMATES} ON CONFLICT (batch_id, bucket) DO UPDATE SET {_ESTIMATES.from_excluded()}
""")


def read_polls[Polls: (Evidence, Comparison)](kind: type[Polls], stored: str | None) -> Polls:
    values: dict[str, Any] = orjson.loads(stored or "{}")
    return kind(*(Poll(**values.get(each.name, {})) for each in fields(kind)))


async def learn(
    connection: Connection, lessons: Sequence[Lesson], now: datetime
) -> dict[tuple[int, str], Evidence]:
    """Return the evidence for each batch and bucket, with these tasks in it."""
    by_key = {(each.batch_id, each.bucket, each.label): each for each in lessons}
    wanted = _WANTED.bind((each.app_id, *key) for key, each in by_key.items())
    evidence: dict[tuple[int, str], Evidence] = {}
    comparisons: dict[tuple[int, str], Comparison] = {}
    estimates, routes, is_news = {}, {}, False
    for row in await connection.execute(_LOAD, wanted):
        stored, own, inherited, compared, verdict, changed_at, batch_id, bucket, label = row
        lesson = by_key[batch_id, bucket, label]
        polls = evidence.setdefault((batch_id, bucket), read_polls(Evidence, stored))
        route = lesson.app_id, lesson.label
        comparison = comparisons.setdefault(route, read_polls(Comparison, compared))
        for task in lesson.tasks:
            polls.add(task)
            # A card's result may wait for hours for its twin on a CPU, so it counts unconfirmed.
            is_success = task.state in (TaskState.RETURNED, TaskState.VALID)
            if is_success and task.sent_at >= changed_at.timestamp():
                comparison.add(task)

        old, declared = Scale(*own or inherited or ()), lesson.tasks[0].declared
        new = polls.scale(old, declared, lesson.max_growth)
        is_moved = has_moved(old, new)
        scale = array_text(map(float, new) if is_moved else own or inherited or ())
        is_proven = polls.deadline_used.is_usable and scale != "{}"
        facts = lesson.app_id, array_text(declared), is_proven, scale, _json(polls)
        estimates[batch_id, bucket] = facts
        new_verdict = comparison.verdict
        routes[route] = new_verdict, _json(comparison), changed_at
        is_news |= is_moved or new_verdict != verdict
    await connection.execute(
        _SAVE,
        _ESTIMATES.bind((*key, *rest) for key, rest in estimates.items())
        | _ROUTES.bind((*key, *rest) for key, rest in routes.items()),
    )
    await add_to_tallies(
        connection, [(each.batch_id, each.label, each.tasks) for each in lessons], now
    )
    if is_news:
        await announce_change(connection)
    return evidence


def _json(polls: Evidence | Comparison) -> str:
    return orjson.dumps(polls).decode()
