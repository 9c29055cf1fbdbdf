"""Opens ended jobs again. The life cycle then sees to what they need."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.db.locks import Lock, acquire

# Earlier results are judged again, and keep what they have earned.
_UNJUDGE = text("""
    WITH uninspected AS (DELETE FROM inspections WHERE job_id = ANY(:ids)),
    undelivered AS (DELETE FROM deliveries WHERE job_id = ANY(:ids))
    UPDATE tasks
    SET state = CAST(CASE WHEN is_thinned THEN 'unused' ELSE 'returned' END AS task_state),
        is_tallied = state = 'invalid'
    WHERE job_id = ANY(:ids) AND state IN ('valid', 'invalid')
""")
# As in a submission: this lock keeps lanes from being closed, and lanes come before counts.
_HOLD_BATCHES = text("""
    SELECT FROM batches WHERE id IN (SELECT batch_id FROM jobs WHERE id = ANY(:ids)) FOR KEY SHARE
""")
_OPEN_LANES = text("""
    UPDATE lanes SET is_open = true
    WHERE id IN (SELECT lane_id FROM jobs WHERE id = ANY(:ids)) AND NOT is_open
""")
_UNCOUNT = text("""
    UPDATE batches SET done = done - reopened.were_done, failed = failed - reopened.had_failed
    FROM (
        SELECT batch_id, count(*) FILTER (WHERE state = 'done') AS were_done,
            count(*) FILTER (WHERE state = 'failed') AS had_failed
        FROM jobs WHERE id = ANY(:ids) GROUP BY batch_id
    ) reopened WHERE id = reopened.batch_id
""")
_REOPEN = text("""
    WITH reopened AS (
        UPDATE jobs SET state = 'open', accepted_attempt = NULL, failure = NULL, end_rank = NULL,
            ended_at = NULL,
            run_from = (SELECT COALESCE(max(attempt) + 1, 0) FROM tasks WHERE job_id = jobs.id)
        WHERE id = ANY(:ids) RETURNING id, batch_id, lane_id, run_from
    ), never_sent AS (
        INSERT INTO queue (job_id, position, lane_id, copies)
        SELECT id, id, lane_id, (SELECT quorum FROM batches WHERE id = batch_id) FROM reopened
        WHERE run_from = 0
    )
    INSERT INTO reviews (job_id, due_at) SELECT id, :now FROM reopened
""")


async def reopen(connection: Connection, job_ids: Collection[int], now: datetime) -> None:
    """The jobs must be locked, and be done or failed."""
    ids = {"ids": list(job_ids)}
    for statement in (_HOLD_BATCHES, _OPEN_LANES, _UNJUDGE):
        await connection.execute(statement, ids)
    await acquire(connection, Lock.CREDIT)
    await connection.execute(_UNCOUNT, ids)
    await connection.execute(_REOPEN, ids | {"now": now})
    await announce_change(connection)
