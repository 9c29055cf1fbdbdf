"""Batches and their jobs. With an `owner_id`, there are no others than theirs."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, Row, func, select, text

from minga.db.engine import Connection
from minga.db.states import SOME_OPEN
from minga.db.tables import apps, batches, jobs, volunteers
from minga.errors import NotFoundError
from minga.figures.history import Series
from minga.figures.work import WORK, Work
from minga.jobs.status import owned_by, status
from minga.jobs.views import JobCounts
from minga.protocol.names import job_id_in

COUNTED_UP_TO = 5000
"""A batch with more open jobs takes those that run from the snapshot."""

Shown = dict[str, Any]
"""A batch's columns, with `app`, `owner`, `jobs` and `finish`."""
Listing = Literal["ended", "failed", "open"]

_BATCHES = select(batches, apps.c.name.label("app"), volunteers.c.name.label("owner")).select_from(
    batches.join(apps).join(volunteers, volunteers.c.id == batches.c.owner_id)
)
_IS_OPEN = batches.c.done + batches.c.failed + batches.c.cancelled < batches.c.total
_BY_RANK = "end_rank < :before ORDER BY end_rank DESC"
_LISTINGS: dict[Listing, str] = {
    "ended": _BY_RANK,
    "failed": f"state = 'failed' AND {_BY_RANK}",
    "open": SOME_OPEN,
}
_ENDINGS = text("""
    SELECT ended_at, end_rank FROM jobs WHERE batch_id = :id AND end_rank = ANY(ARRAY(
        SELECT generate_series(CAST(:last AS bigint), 1, -CAST(:step AS bigint))
    )) ORDER BY end_rank
""")


def _shown(row: Row[Any], work: Work) -> Shown:
    counts = JobCounts(done=row.done, failed=row.failed, cancelled=row.cancelled)
    still_open = row.total - counts.ended
    counts.running = min(still_open, work.running.get(row.id, 0))
    counts.waiting = still_open - counts.running
    return row._asdict() | {"jobs": counts, "finish": still_open and work.finish.get(row.id)}


async def by_id(connection: Connection, batch_id: int, owner_id: int | None) -> Row[Any]:
    query = _BATCHES.where(batches.c.id == batch_id, owned_by(owner_id))
    if row := (await connection.execute(query)).first():
        return row
    raise NotFoundError("there is no such batch")


async def progress(connection: Connection, batch: Row[Any], now: datetime) -> Shown:
    if batch.total - batch.done - batch.failed - batch.cancelled > COUNTED_UP_TO:
        return _shown(batch, (await WORK.get(connection, now)).value)
    [found] = (await status(connection, batch.id, None, now)).batches
    return batch._asdict() | {"jobs": found.jobs, "finish": found.finish}


async def newest(
    connection: Connection,
    work: Work,
    owner_id: int | None,
    limit: int,
    *,
    before: int = 2**31 - 1,
    only_open: bool = False,
    holding: str = "",
) -> list[Shown]:
    conditions: list[ColumnElement[bool]] = [owned_by(owner_id), batches.c.id < before]
    conditions += [_IS_OPEN] * only_open
    if holding:
        conditions.append(func.strpos(func.lower(batches.c.name), func.lower(holding)) > 0)
    query = _BATCHES.where(*conditions).order_by(batches.c.id.desc()).limit(limit)
    return [_shown(row, work) for row in await connection.execute(query)]


async def names_of(connection: Connection, owner_id: int) -> set[str]:
    return set(await connection.scalars(select(batches.c.name).where(owned_by(owner_id))))


async def jobs_in(
    connection: Connection, batch_id: int, listing: Listing, before: int, limit: int
) -> Sequence[Row[Any]]:
    query = text(f"SELECT * FROM jobs WHERE batch_id = :id AND {_LISTINGS[listing]} LIMIT :limit")
    return (
        await connection.execute(query, {"id": batch_id, "before": before, "limit": limit})
    ).all()


async def jobs_named(
    connection: Connection, name: str, owner_id: int | None, limit: int
) -> Sequence[Row[Any]]:
    """By its name, as `batch/name`, or by the name that a client shows."""
    batch, _, own_name = name.rpartition("/")
    is_it = (jobs.c.name == own_name) | (jobs.c.id == (job_id_in(name) or 0))
    query = select(jobs, batches.c.name.label("batch")).join(
        batches, batches.c.id == jobs.c.batch_id
    )
    query = query.where(is_it, owned_by(owner_id), *[batches.c.name == batch] * bool(batch))
    return (await connection.execute(query.limit(limit))).all()


async def ended_over_time(connection: Connection, batch: Row[Any]) -> Series:
    """From up to 60 of its jobs, evenly spread."""
    asked = {"id": batch.id, "last": batch.last_rank, "step": batch.last_rank // 60 + 1}
    rows = (await connection.execute(_ENDINGS, asked)).all()
    # A job that ran again has ended twice.
    scale = (batch.done + batch.failed + batch.cancelled) / (batch.last_rank or 1)
    return [(batch.created_at, 0), *((at, round(rank * scale)) for at, rank in rows)]
