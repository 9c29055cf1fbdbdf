"""Finds the tasks that hold up the end of a batch. The life cycle then duplicates them."""

from datetime import datetime

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.rows import Rows, same
from minga.dispatch.horizons import Devices, quickest
from minga.insight.turnaround import is_late
from minga.jobs.store import lanes_by_id

# While some of a batch's jobs have not started, a duplicate would only take one's place.
_RUNNING = text("""
    SELECT job.lane_id, task.* FROM (
        SELECT DISTINCT batch_id FROM lanes WHERE is_open
    ) open CROSS JOIN LATERAL (
        SELECT id FROM batches batch
        WHERE id = open.batch_id AND NOT is_paused AND NOT is_broadcast AND NOT EXISTS (
            SELECT FROM lanes lane WHERE batch_id = batch.id AND (
                SELECT true FROM queue WHERE lane_id = lane.id AND attempts = 0 LIMIT 1
            ) OFFSET 0
        ) OFFSET 0
    ) batch CROSS JOIN LATERAL (
        SELECT id, lane_id FROM jobs WHERE batch_id = batch.id AND end_rank IS NULL OFFSET 0
    ) job CROSS JOIN LATERAL (
        SELECT job_id, attempt, date_part('epoch', CAST(:now AS timestamptz) - sent_at), turnaround
        FROM tasks WHERE job_id = job.id AND CAST(state AS text) = 'running' AND NOT is_late
        OFFSET 0
    ) task
""")
_FLEETS = text("SELECT id, fleet FROM apps WHERE id = ANY(:ids)")
_LATE = Rows("late", "job_id bigint, attempt smallint")
_MARK = text(f"""
    WITH marked AS (
        UPDATE tasks SET is_late = true WHERE ctid = ANY(ARRAY(
            SELECT task.ctid FROM {_LATE}, LATERAL (
                SELECT ctid FROM tasks
                WHERE {same("job_id", "late.job_id")} AND attempt = late.attempt
                FOR NO KEY UPDATE SKIP LOCKED
            ) task
        )) RETURNING job_id
    )
    INSERT INTO reviews (job_id, due_at) SELECT job_id, :now FROM marked
""")


async def mark_late_tasks(connection: Connection, now: datetime) -> int:
    running = (await connection.execute(_RUNNING, {"now": now})).all()
    lanes = await lanes_by_id(connection, {row[0] for row in running})
    app_ids = list({lane.share.app_id for lane in lanes.values()})
    fleets = {app.id: app.fleet for app in await connection.execute(_FLEETS, {"ids": app_ids})}
    quick = {
        lane.id: quickest(map(Devices._make, fleets[lane.share.app_id]), lane)
        for lane in lanes.values()
    }
    late = [
        (job_id, attempt)
        for lane_id, job_id, attempt, age, predicted in running
        if is_late(age, predicted, quick[lane_id])
    ]
    return (await connection.execute(_MARK, _LATE.bind(late) | {"now": now})).rowcount
