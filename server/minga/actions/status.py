"""How far batches have got."""

from sqlalchemy import select, text

from minga.db.engine import Connection
from minga.db.tables import batches
from minga.errors import NotFoundError, suggest
from minga.jobs.views import BatchStatus, JobCounts, Status

# One statement, so that the figures add up. A job waits while it is queued and no task of it runs.
_STATUS = """
    SELECT batch.name, apps.name AS app, total, done, failed, cancelled, purged, waiting.*,
        retired_at IS NOT NULL AS is_retired,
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
        WHERE lanes.batch_id = batch.id AND is_open
    ) waiting
"""
_ALL = text(_STATUS + "ORDER BY batch.id")
_ONE = text(_STATUS + "WHERE batch.id = :id")
SET_ASIDE = """
    SELECT job_id, error FROM reviews WHERE error IS NOT NULL
    UNION ALL SELECT job_id, error FROM inspections WHERE finding = 'pending' AND error IS NOT NULL
"""
_IN_BATCH = "(:id = 0 OR (SELECT batch_id FROM jobs WHERE id = job_id) = :id)"
_STUCK = text(f"""
    SELECT (SELECT count(DISTINCT job_id) FROM ({SET_ASIDE}) aside WHERE {_IN_BATCH}),
        (SELECT count(*) FROM deliveries WHERE error IS NOT NULL AND {_IN_BATCH})
""")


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
    which = {"id": 0 if batch is None else await find_batch(connection, batch)}
    rows = await connection.execute(_ALL if batch is None else _ONE, which)
    set_aside, undelivered = (await connection.execute(_STUCK, which)).one()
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
                is_retired=row.is_retired,
                purged=row.purged,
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
        set_aside=set_aside,
        undelivered=undelivered,
        batches=listed,
    )
