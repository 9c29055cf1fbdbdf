"""How far batches have got."""

from sqlalchemy import select, text

from minga.db.engine import Connection
from minga.db.tables import batches
from minga.errors import NotFoundError, suggest
from minga.jobs.views import BatchStatus, JobCounts, Status

# One statement, so that the figures add up. A job waits while it is queued and no task of it runs.
_STATUS = """
    SELECT batch.name, apps.name AS app, total, done, failed, cancelled, waiting.*,
        batch.id IN (SELECT batch_id FROM broadcasts JOIN lanes ON lanes.id = lane_id) AS is_on_air
    FROM batches batch JOIN apps ON apps.id = batch.app_id, LATERAL (
        SELECT COALESCE(sum(fresh.count), 0) AS fresh, COALESCE(sum(started.count), 0) AS started,
            COALESCE(sum(started.barring), 0) AS barring
        FROM lanes, LATERAL (
            SELECT count(*) FROM queue WHERE lane_id = lanes.id AND attempts = 0
        ) fresh, LATERAL (
            SELECT count(*), count(*) FILTER (WHERE holder > 0) AS barring FROM queue
            WHERE lane_id = lanes.id AND attempts > 0 AND NOT EXISTS (
                SELECT FROM tasks WHERE job_id = queue.job_id AND state = 'running'
            )
        ) started
        WHERE lanes.batch_id = batch.id
    ) waiting
"""
_ALL = text(_STATUS + "ORDER BY batch.id")
_ONE = text(_STATUS + "WHERE batch.id = :id")
_SET_ASIDE = text("SELECT count(DISTINCT job_id) FROM reviews WHERE error IS NOT NULL")


async def find_batch(connection: Connection, name: str) -> int:
    batch_id: int | None = await connection.scalar(
        select(batches.c.id).where(batches.c.name == name)
    )
    if batch_id is None:
        recent = await connection.scalars(
            select(batches.c.name).order_by(batches.c.id.desc()).limit(20)
        )
        raise NotFoundError(f"there is no batch {name!r}; {suggest(name, recent)}")
    return batch_id


async def status(connection: Connection, batch: str | None) -> Status:
    if batch is None:
        rows = await connection.execute(_ALL)
    else:
        rows = await connection.execute(_ONE, {"id": await find_batch(connection, batch)})
    listed = []
    for row in rows:
        waiting = int(row.fresh + row.started)
        counts = JobCounts(
            waiting=waiting, done=row.done, failed=row.failed, cancelled=row.cancelled
        )
        counts.running = row.total - counts.total
        listed.append(
            BatchStatus(
                name=row.name,
                app=row.app,
                is_broadcasting=row.is_on_air,
                jobs=counts,
                waiting_for_another_volunteer=row.barring,
            )
        )
    return Status(
        jobs=JobCounts(
            **{
                state: sum(getattr(b.jobs, state) for b in listed)
                for state in JobCounts.model_fields
            }
        ),
        waiting_for_another_volunteer=sum(b.waiting_for_another_volunteer for b in listed),
        set_aside=(await connection.execute(_SET_ASIDE)).scalar_one(),
        batches=listed,
    )
