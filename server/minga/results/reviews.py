"""The list of jobs that the life cycle must look at again, and the ways onto it."""

from datetime import datetime, timedelta

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.states import IS_PAST

SET_ASIDE_FOR = timedelta(minutes=10)

_TAKE_DUE = text("""
    DELETE FROM reviews WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM reviews WHERE due_at <= :now
        ORDER BY due_at LIMIT :limit FOR UPDATE SKIP LOCKED
    )) RETURNING job_id
""")
_ADD = text("""
    INSERT INTO reviews (job_id, due_at, error) VALUES (:job_id, :due_at, :error)
""")
_TIME_OUT = text("""
    WITH overdue AS (
        UPDATE tasks SET state = 'timed_out' WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM tasks WHERE state = 'running' AND deadline_at < :now
                AND (SELECT maintenance_since IS NULL FROM project)
            LIMIT :limit FOR NO KEY UPDATE SKIP LOCKED
        )) RETURNING job_id
    )
    INSERT INTO reviews (job_id, due_at) SELECT job_id, :now FROM overdue
""")
_HOSTS_OPEN_JOBS = text(f"""
    INSERT INTO reviews (job_id, due_at) SELECT job_id, :now FROM tasks
    WHERE host_id = :host_id AND (state = 'running' OR {IS_PAST} AND state = 'returned')
""")


async def take_due(connection: Connection, now: datetime, limit: int) -> list[int]:
    """They return to the list unless the transaction commits."""
    return list(await connection.scalars(_TAKE_DUE, {"now": now, "limit": limit}))


async def set_aside(connection: Connection, job_id: int, error: str, now: datetime) -> None:
    due_at = now + SET_ASIDE_FOR
    await connection.execute(_ADD, {"job_id": job_id, "due_at": due_at, "error": error})


async def time_out_overdue(connection: Connection, now: datetime, limit: int) -> int:
    return (await connection.execute(_TIME_OUT, {"now": now, "limit": limit})).rowcount


async def reconsider_host(connection: Connection, host_id: int, now: datetime) -> None:
    await connection.execute(_HOSTS_OPEN_JOBS, {"host_id": host_id, "now": now})
