"""Ends a batch's open jobs. Hosts hear of it at their next call."""

from datetime import datetime

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.db.locks import Lock, acquire
from minga.files.store import loosen
from minga.jobs.inputs import release_inputs

_DROP_BROADCASTS = text("""
    DELETE FROM broadcasts WHERE lane_id IN (SELECT id FROM lanes WHERE batch_id = :batch_id)
    RETURNING input_ids
""")
# The same order of locks as a review: jobs, queue rows, then the batch.
_LOCK_JOBS = text("""
    CREATE TEMPORARY TABLE cancelling AS
    SELECT id, row_number() OVER () AS number FROM (
        SELECT id FROM jobs WHERE batch_id = :batch_id AND end_rank IS NULL
            AND (CAST(:only AS bigint[]) IS NULL OR id = ANY(:only))
        ORDER BY id FOR NO KEY UPDATE
    ) locked
""")
# The range keeps PostgreSQL from reading every other batch's jobs too.
_IN_RANGE = "BETWEEN :first AND :last"
_RANGE = text("SELECT min(id) AS first, max(id) AS last FROM cancelling")
_DEQUEUE = text(f"""
    DELETE FROM queue USING cancelling WHERE job_id = cancelling.id AND job_id {_IN_RANGE}
""")
_END = text(f"""
    WITH batch AS (
        UPDATE batches SET cancelled = cancelled + :count, last_rank = last_rank + :count,
            is_cancelled = is_cancelled OR :is_whole
        WHERE id = :batch_id RETURNING last_rank - :count AS last_rank
    ), judged AS (
        INSERT INTO reviews (job_id, due_at)
        SELECT job_id, :now FROM tasks JOIN cancelling ON id = job_id
        WHERE state = 'returned' AND job_id {_IN_RANGE}
    )
    UPDATE jobs SET state = 'cancelled', end_rank = last_rank + number, ended_at = :now
    FROM cancelling, batch WHERE jobs.id = cancelling.id AND jobs.id {_IN_RANGE}
""")


async def cancel_batch(connection: Connection, batch_id: int, name: str, now: datetime) -> int:
    """Return how many jobs were cancelled. Those that had ended keep their results."""
    batch = {"batch_id": batch_id}
    await acquire(connection, Lock.SUBMISSION, name)
    if broadcasts := (await connection.scalars(_DROP_BROADCASTS, batch)).all():
        await loosen(connection, await release_inputs(connection, batch_id, broadcasts), now)
    return await cancel_jobs(connection, batch_id, None, now)


async def cancel_jobs(
    connection: Connection, batch_id: int, only: list[int] | None, now: datetime
) -> int:
    """Some jobs of a batch, or all."""
    batch = {"batch_id": batch_id}
    count = (await connection.execute(_LOCK_JOBS, batch | {"only": only})).rowcount
    await connection.execute(text("ANALYZE cancelling"))
    batch |= (await connection.execute(_RANGE)).one()._asdict()
    await connection.execute(_DEQUEUE, batch)
    await connection.execute(_END, batch | {"count": count, "now": now, "is_whole": only is None})
    await connection.execute(text("DROP TABLE cancelling"))
    await announce_change(connection)
    return count
