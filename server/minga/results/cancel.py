"""Ends a batch's open jobs. Hosts hear of it at their next call."""

from datetime import datetime

from sqlalchemy import text

from minga.db.engine import Connection, Engine
from minga.db.events import announce_change
from minga.db.locks import Lock, acquire
from minga.files.store import loosen
from minga.jobs.inputs import release_inputs

AT_ONCE = 10_000
"""Of a batch with more open jobs, those that have not started are dropped, and ended later."""
_IN_A_ROW = 2000

_DROP_BROADCASTS = text("""
    DELETE FROM broadcasts WHERE lane_id IN (SELECT id FROM lanes WHERE batch_id = :batch_id)
    RETURNING input_ids
""")
# Rewriting a job's row takes ten times as long as this.
_DROP_FRESH = text(f"""
    WITH dequeued AS (
        DELETE FROM queue WHERE attempts = 0 AND lane_id = ANY(ARRAY(
            SELECT id FROM lanes WHERE batch_id = :batch_id
        )) RETURNING job_id
    ), dropped AS (
        INSERT INTO dropped_jobs (batch_id, job_ids, dropped_at)
        SELECT :batch_id, array_agg(job_id), :now FROM dequeued GROUP BY job_id / {_IN_A_ROW}
    )
    SELECT count(*) FROM dequeued
""")
_OPEN_JOBS = text("SELECT total - done - failed - cancelled FROM batches WHERE id = :batch_id")
_END_DROPPED = text("""
    WITH taken AS (
        DELETE FROM dropped_jobs WHERE id = (
            SELECT id FROM dropped_jobs WHERE batch_id = COALESCE(:batch_id, batch_id)
            LIMIT 1 FOR UPDATE
        ) RETURNING *
    ), ranked AS (
        UPDATE batches SET last_rank = last_rank + cardinality(job_ids) FROM taken
        WHERE batches.id = taken.batch_id RETURNING last_rank - cardinality(job_ids) AS last_rank
    )
    UPDATE jobs SET state = 'cancelled', end_rank = last_rank + number, ended_at = dropped_at
    FROM taken, ranked, unnest(job_ids) WITH ORDINALITY dropped(job_id, number)
    WHERE jobs.id BETWEEN dropped.job_id AND dropped.job_id
""")
# The same order of locks as a review: jobs, queue rows, then the batch.
_LOCK_JOBS = text("""
    CREATE TEMPORARY TABLE cancelling AS
    SELECT id, row_number() OVER () AS number FROM (
        SELECT id FROM jobs WHERE end_rank IS NULL AND id = ANY(ARRAY(
            SELECT id FROM jobs WHERE batch_id = :batch_id AND end_rank IS NULL
                AND (CAST(:only AS bigint[]) IS NULL OR id = ANY(:only))
            EXCEPT SELECT unnest(job_ids) FROM dropped_jobs WHERE batch_id = :batch_id
        )) ORDER BY id FOR NO KEY UPDATE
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
        UPDATE batches SET cancelled = cancelled + :count + :dropped,
            last_rank = last_rank + :count,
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
    batch, dropped = {"batch_id": batch_id}, 0
    if only is None and await connection.scalar(_OPEN_JOBS, batch) > AT_ONCE:
        dropped = await connection.scalar(_DROP_FRESH, batch | {"now": now})
    count = (await connection.execute(_LOCK_JOBS, batch | {"only": only})).rowcount
    await connection.execute(text("ANALYZE cancelling"))
    batch |= (await connection.execute(_RANGE)).one()._asdict()
    await connection.execute(_DEQUEUE, batch)
    counts = {"count": count, "dropped": dropped}
    await connection.execute(_END, batch | counts | {"now": now, "is_whole": only is None})
    await connection.execute(text("DROP TABLE cancelling"))
    await announce_change(connection)
    return count + dropped


async def end_dropped(engine: Engine, batch_id: int | None = None) -> int:
    """Some of one batch's, or of any. It returns 0 only when none is left."""
    async with engine.begin() as connection:
        return (await connection.execute(_END_DROPPED, {"batch_id": batch_id})).rowcount
