"""Learns from the tasks that a review has judged. The caller holds the credit lock."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, TypeVar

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

Polls = TypeVar("Polls", Evidence, Comparison)


@dataclass(slots=True)
class Lesson:
    """The tasks of one batch and label."""

    app_id: int
    batch_id: int
    label: str
    max_growth: float
    tasks: list[Outcome]


_WANTED = Rows("wanted", "app_id integer, batch_id integer, label text, bucket text")
_LOAD = text(f"""
    SELECT own.evidence, own.scale, (
            SELECT scale FROM estimates WHERE app_id = wanted.app_id AND bucket = wanted.bucket
                AND cardinality(scale) > 0
            ORDER BY batch_id DESC LIMIT 1
        ), route.evidence, route.verdict, app.versions_changed_at, wanted.batch_id, wanted.label
    FROM {_WANTED}
    CROSS JOIN LATERAL (SELECT versions_changed_at FROM apps WHERE id = wanted.app_id LIMIT 1) app
    LEFT JOIN LATERAL (SELECT * FROM estimates WHERE batch_id = wanted.batch_id LIMIT 1) own ON true
    LEFT JOIN LATERAL (
        SELECT * FROM routes WHERE app_id = wanted.app_id AND label = wanted.label
            AND since = app.versions_changed_at LIMIT 1
    ) route ON true
""")
_ESTIMATES = Rows(
    "estimate", "batch_id integer, app_id integer, bucket text, scale text, polls text"
)
_ROUTES = Rows(
    "route", "app_id integer, label text, verdict text, evidence text, since timestamptz"
)
_SAVE = text(f"""
    WITH routed AS (
        INSERT INTO routes SELECT * FROM {_ROUTES}
        ON CONFLICT (app_id, label) DO UPDATE SET {_ROUTES.from_excluded()}
    )
    INSERT INTO estimates
    SELECT batch_id, app_id, bucket, CAST(scale AS float8[]), polls FROM {_ESTIMATES}
    ON CONFLICT (batch_id) DO UPDATE SET scale = excluded.scale, evidence = excluded.evidence
""")


def read_polls(kind: type[Polls], stored: str | None) -> Polls:
    values: dict[str, Any] = orjson.loads(stored or "{}")
    return kind(*(Poll(**values.get(each.name, {})) for each in fields(kind)))


async def learn(
    connection: Connection, lessons: Sequence[Lesson], now: datetime
) -> dict[int, Evidence]:
    """Return each batch's evidence, with these tasks in it."""
    by_key = {(lesson.batch_id, lesson.label): lesson for lesson in lessons}
    wanted = ((each.app_id, *key, each.tasks[0].declared.bucket()) for key, each in by_key.items())
    evidence: dict[int, Evidence] = {}
    comparisons: dict[tuple[int, str], Comparison] = {}
    estimates, routes, is_news = {}, {}, False
    for row in await connection.execute(_LOAD, _WANTED.bind(wanted)):
        stored, own, inherited, compared, verdict, changed_at, *key = row
        lesson = by_key[key[0], key[1]]
        polls = evidence.setdefault(lesson.batch_id, read_polls(Evidence, stored))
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
        scale = array_text(map(float, new)) if has_moved(old, new) else array_text(own or ())
        estimates[lesson.batch_id] = lesson.app_id, declared.bucket(), scale, _json(polls)
        routes[route] = comparison.verdict, _json(comparison), changed_at
        is_news |= has_moved(old, new) or comparison.verdict != verdict
    await connection.execute(
        _SAVE,
        _ESTIMATES.bind((batch_id, *rest) for batch_id, rest in estimates.items())
        | _ROUTES.bind((*key, *rest) for key, rest in routes.items()),
    )
    await add_to_tallies(connection, [(*key, each.tasks) for key, each in by_key.items()], now)
    if is_news:
        await announce_change(connection)
    return evidence


def _json(polls: Evidence | Comparison) -> str:
    return orjson.dumps(polls).decode()
