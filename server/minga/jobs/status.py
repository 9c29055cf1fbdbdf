"""How far batches have got."""

from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Row, select, text, true

from minga.db.engine import Connection
from minga.db.states import SOME_OPEN
from minga.db.tables import batches
from minga.errors import NotFoundError, suggest
from minga.jobs.forecast import forecast, window
from minga.jobs.views import BatchStatus, JobCounts, Status

_IS_ASKED_FOR = "batch.id BETWEEN :first AND :last AND owner_id = COALESCE(:owner, owner_id)"
HUGE = 100_000
"""With more open jobs, it is quicker to count those that run than those that wait."""
_COST_OF_RUNNING = "(SELECT 50 * reltuples FROM pg_class WHERE oid = to_regclass('tasks_running'))"
"""Unless very many run, since each of those takes as long to count as 50 that wait."""
_RUNNING = """
    SELECT count(*) FROM (
        SELECT job_id FROM tasks WHERE state = 'running' UNION SELECT job_id FROM (
            SELECT job_id FROM reviews
            UNION SELECT job_id FROM inspections WHERE finding = 'pending'
        ) awaited WHERE (SELECT false FROM queue WHERE job_id = awaited.job_id) IS NULL
    ) busy WHERE (SELECT batch_id = batch.id AND state = 'open' FROM jobs WHERE id = job_id)
"""
# One statement, so that the figures add up. A job waits while it is queued and no task of it runs.
_STATUS = text(f"""
    SELECT batch.id, batch.name, apps.name AS app, total, done, failed, cancelled, purged,
        is_paused, retired_at IS NOT NULL AS is_retired, is_numbered, begun_at, last_rank,
        waiting.*,
        outputs, CASE WHEN is_huge THEN ({_RUNNING}) END AS running,
        batch.id IN (SELECT batch_id FROM broadcasts JOIN lanes ON lanes.id = lane_id)
            AS is_broadcasting
    FROM (
        SELECT *, total - done - failed - cancelled > greatest(:huge, {_COST_OF_RUNNING}) AS is_huge
        FROM batches batch
        WHERE {_IS_ASKED_FOR} ORDER BY id LIMIT :limit
    ) batch
    JOIN apps ON apps.id = batch.app_id, LATERAL (
        SELECT CAST(COALESCE(sum(fresh.count + started.count), 0) AS bigint) AS waiting,
            COALESCE(sum(started.barring), 0) AS waiting_for_another_volunteer
        FROM lanes, LATERAL (
            SELECT count(*) FROM queue WHERE lane_id = lanes.id AND attempts = 0 AND NOT is_huge
        ) fresh, LATERAL (
            SELECT count(*), count(*) FILTER (WHERE holder > 0) AS barring FROM queue
            WHERE lane_id = lanes.id AND attempts > 0 AND NOT EXISTS (
                SELECT FROM tasks WHERE job_id = queue.job_id AND state = 'running'
            )
        ) started
        WHERE lanes.batch_id = batch.id AND is_open
    ) waiting
    ORDER BY batch.id
""")
SET_ASIDE = """
    SELECT job_id, error FROM reviews WHERE error IS NOT NULL
    UNION ALL SELECT job_id, error FROM inspections WHERE finding = 'pending' AND error IS NOT NULL
"""
_IS_OF_THOSE = f"""(
    SELECT {_IS_ASKED_FOR} FROM jobs JOIN batches batch ON batch.id = batch_id
    WHERE jobs.id = job_id
)"""
_MAINTENANCE = text("SELECT maintenance_message FROM project WHERE maintenance_since IS NOT NULL")
_STUCK = text(f"""
    SELECT (SELECT count(DISTINCT job_id) FROM ({SET_ASIDE}) aside WHERE {_IS_OF_THOSE}),
        (SELECT count(*) FROM deliveries WHERE error IS NOT NULL AND {_IS_OF_THOSE})
""")
_OLDEST_START = text(f"""
    SELECT min(sent_at) FROM tasks WHERE job_id = ANY(ARRAY(
        SELECT id FROM jobs WHERE batch_id = :id AND {SOME_OPEN} LIMIT 20
    ))
""")
_WINDOW_START = text("""
    SELECT end_rank, ended_at FROM jobs WHERE batch_id = :id AND end_rank >= :rank
    ORDER BY end_rank LIMIT 1
""")


def owned_by(owner_id: int | None) -> ColumnElement[bool]:
    return true() if owner_id is None else batches.c.owner_id == owner_id


async def find_batch(connection: Connection, name: str, owner_id: int | None) -> Row[Any]:
    """To someone who sees only their own, there are no others."""
    query = select(batches).where(batches.c.name == name, owned_by(owner_id))
    if batch := (await connection.execute(query)).first():
        return batch
    recent = select(batches.c.name).where(owned_by(owner_id)).order_by(batches.c.id.desc())
    names = await connection.scalars(recent.limit(20))
    raise NotFoundError(f"there is no batch {name!r}; {suggest(name, names)}")


def _asked_for(owner_id: int | None, first: int, last: int = 2**31 - 1) -> dict[str, Any]:
    return {"owner": owner_id, "first": first, "last": last, "limit": None}


async def list_batches(
    connection: Connection, owner_id: int | None, after: int, limit: int, now: datetime
) -> list[BatchStatus]:
    return await _describe(connection, _asked_for(owner_id, after + 1) | {"limit": limit}, now)


async def status(
    connection: Connection, batch_id: int | None, owner_id: int | None, now: datetime
) -> Status:
    asked = _asked_for(owner_id, batch_id, batch_id) if batch_id else _asked_for(owner_id, 0)
    listed = await _describe(connection, asked, now)
    set_aside, undelivered = (await connection.execute(_STUCK, asked)).one()
    return Status(
        jobs=JobCounts.sum(batch.jobs for batch in listed),
        waiting_for_another_volunteer=sum(b.waiting_for_another_volunteer for b in listed),
        set_aside=set_aside,
        undelivered=undelivered,
        maintenance=await connection.scalar(_MAINTENANCE),
        batches=listed,
    )


async def _describe(
    connection: Connection, asked: dict[str, Any], now: datetime
) -> list[BatchStatus]:
    listed = []
    for row in await connection.execute(_STATUS, asked | {"huge": HUGE}):
        counts = JobCounts(done=row.done, failed=row.failed, cancelled=row.cancelled)
        still_open = row.total - counts.ended
        counts.waiting = row.waiting if row.running is None else still_open - row.running
        counts.running = still_open - counts.waiting
        listed.append(batch := BatchStatus(jobs=counts, **row._asdict()))
        if counts.running and not row.is_paused and (recent := window(row.done + row.failed)):
            rank, since = row.last_rank - recent, row.begun_at
            if recent < row.done + row.failed:
                start = await connection.execute(_WINDOW_START, {"id": row.id, "rank": rank})
                rank, since = start.first() or (row.last_rank, now)
            oldest = await connection.scalar(_OLDEST_START, {"id": row.id}) or now
            spans = ((now - moment).total_seconds() for moment in (since, oldest))
            batch.finish = forecast(counts, row.last_rank - rank, *spans)
    return listed
