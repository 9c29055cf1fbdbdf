"""How much work an app has waiting, for whoever makes more."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from minga.db.engine import Connection

_WAITING = text("""
    SELECT count(*), COALESCE(sum(copies), 0) FROM (
        SELECT copies FROM lanes, LATERAL (
            SELECT copies FROM queue WHERE lane_id = lanes.id AND attempts = 0
            UNION ALL SELECT copies FROM queue WHERE lane_id = lanes.id AND attempts > 0 OFFSET 0
        ) queued
        WHERE is_open AND (SELECT app_id FROM batches WHERE id = batch_id) = :app_id LIMIT :limit
    ) counted
""")
_UNSETTLED = text("""
    SELECT count(*) FROM (
        SELECT job_id FROM reviews
        UNION SELECT job_id FROM inspections WHERE app_id = :app_id AND finding = 'pending'
        UNION SELECT job_id FROM tasks WHERE state = 'running' AND deadline_at < :now
    ) due
    WHERE (
        SELECT (SELECT app_id FROM batches WHERE id = batch_id) FROM jobs
        WHERE id = due.job_id AND state = 'open'
    ) = :app_id AND (SELECT true FROM queue WHERE job_id = due.job_id) IS NULL
""")
_EARLIEST_TRANSITION = text("""
    SELECT least(
        (SELECT min(due_at) FROM reviews),
        (SELECT min(due_at) FROM inspections WHERE finding = 'pending'),
        (SELECT min(deadline_at) FROM tasks WHERE state = 'running')
    )
""")


class Waiting(NamedTuple):
    jobs: int
    tasks: int


async def count_waiting(connection: Connection, app_id: int, limit: int | None = None) -> Waiting:
    """The jobs that need more tasks, and how many they need."""
    return Waiting(*(await connection.execute(_WAITING, {"app_id": app_id, "limit": limit})).one())


async def count_unsettled(connection: Connection, app_id: int, now: datetime) -> int:
    """The other jobs that may turn out to need tasks, once the duties have caught up."""
    return int((await connection.execute(_UNSETTLED, {"app_id": app_id, "now": now})).scalar_one())


async def earliest_transition(connection: Connection) -> datetime | None:
    """Over all apps: the first moment at which a duty had, or will have, a job to look at."""
    moment: datetime | None = await connection.scalar(_EARLIEST_TRANSITION)
    return moment
