"""Distrusts a host, volunteer, version or GPU model, and reopens the jobs that rested on it."""

from collections.abc import Sequence
from datetime import datetime
from itertools import batched
from typing import NamedTuple

from sqlalchemy import TextClause, text

from minga.db.engine import Connection, Engine
from minga.db.events import announce_change
from minga.db.locks import Lock, acquire
from minga.db.states import IS_PAST, JobState
from minga.results.cases import load_tasks, lock_cases
from minga.results.distrust import Kind
from minga.results.lifecycle import rests_on_distrusted
from minga.results.reopening import reopen

_CHUNK = 1000
_IDS = "ANY(CAST(CAST(:keys AS text[]) AS integer[]))"
_COVERS: dict[Kind, str] = {
    "host": f"host_id = {_IDS}",
    "volunteer": f"host_id = ANY(ARRAY(SELECT id FROM hosts WHERE volunteer_id = {_IDS}))",
    "version": f"version_id = {_IDS}",
    "gpu": "lower(gpu_model) = ANY(CAST(:keys AS text[]))",
}
_HOSTS = {"host": f"id = {_IDS}", "volunteer": f"volunteer_id = {_IDS}"}
_DISTRUST = text("""
    INSERT INTO recalls (kind, name, keys) VALUES (:kind, :name, :keys)
    ON CONFLICT (kind, name) WHERE lifted_at IS NULL DO UPDATE SET keys = excluded.keys
    RETURNING id
""")
_NAMES = text("""
    SELECT batches.name || '/' || jobs.name FROM jobs JOIN batches ON batches.id = batch_id
    WHERE jobs.id = ANY(:ids) ORDER BY jobs.id
""")
_COUNT = text("UPDATE recalls SET jobs = jobs + :count WHERE id = :id")


class Subject(NamedTuple):
    kind: Kind
    name: str
    keys: list[str]


async def recall(engine: Engine, subject: Subject, now: datetime, *, is_trial: bool) -> list[str]:
    """Return the jobs as BATCH/NAME. A recall that is cut short can be repeated."""
    covers, values = _COVERS[subject.kind], subject._asdict() | {"now": now}
    if not is_trial:
        async with engine.begin() as connection:
            await acquire(connection, Lock.RECALL)
            recall_id = await connection.scalar(_DISTRUST, values)
            await announce_change(connection)
        async with engine.begin() as connection:
            await connection.execute(_stop_tasks(covers), values)
        if subject.kind in _HOSTS:
            async with engine.begin() as connection:
                await acquire(connection, Lock.CREDIT)
                await connection.execute(_end_streaks(_HOSTS[subject.kind]), values)
    async with engine.connect() as connection:
        suspects = (await connection.scalars(_accepted_with(covers), values)).all()

    names: list[str] = []
    for chunk in batched(suspects, _CHUNK, strict=False):
        async with engine.begin() as connection:
            resting = await _resting_on(connection, chunk, subject)
            names += await connection.scalars(_NAMES, {"ids": resting})
            if resting and not is_trial:
                await reopen(connection, resting, now)
                await connection.execute(_COUNT, {"id": recall_id, "count": len(resting)})
    return names


def _stop_tasks(covers: str) -> TextClause:
    """Hosts abort tasks that are no longer running here. Any that is locked is judged on return."""
    return text(f"""
        WITH stopped AS (
            UPDATE tasks SET state = 'recalled' WHERE ctid = ANY(ARRAY(
                SELECT ctid FROM tasks WHERE state = 'running' AND {covers}
                FOR NO KEY UPDATE SKIP LOCKED
            ))
        )
        INSERT INTO reviews (job_id, due_at) SELECT job_id, :now FROM tasks
        WHERE state = 'running' AND {covers} OR {IS_PAST} AND state = 'returned' AND {covers}
    """)


def _end_streaks(of_hosts: str) -> TextClause:
    return text(f"""
        UPDATE track_records SET valid_streak = 0
        WHERE host_id IN (SELECT id FROM hosts WHERE {of_hosts})
    """)


def _accepted_with(covers: str) -> TextClause:
    return text(f"""
        SELECT DISTINCT job_id FROM (
            SELECT job_id FROM tasks WHERE {IS_PAST} AND state = 'valid' AND {covers}
        ) valid JOIN jobs ON jobs.id = job_id JOIN batches ON batches.id = batch_id
        WHERE retired_at IS NULL AND NOT is_broadcast
        ORDER BY job_id
    """)


async def _resting_on(connection: Connection, ids: Sequence[int], subject: Subject) -> list[int]:
    cases = [case for case in await lock_cases(connection, ids) if case.job.state == JobState.DONE]
    await load_tasks(connection, cases, also_distrusted=[(subject.kind, subject.keys, None)])
    return [case.row.id for case in cases if rests_on_distrusted(case.job, case.tasks)]
