"""Pausing, retrying and retiring batches."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Row, select, text, update

from minga.accounts.callers import Caller
from minga.actions.changes import changed_settings
from minga.apps.fields import Duration, Size, Strict
from minga.apps.manifest import Flops
from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.db.locks import Lock, acquire
from minga.db.rows import Rows
from minga.db.tables import batches
from minga.errors import ForbiddenError, MingaError
from minga.jobs.lanes import Needs, read_terms
from minga.jobs.status import find_batch, status
from minga.jobs.store import NEEDS_COLUMNS, open_lanes
from minga.jobs.submit import check_job_quota
from minga.results.reopening import reopen
from minga.units import counted

_LOCK_FAILED = text("""
    SELECT id, flops, memory, disk, deadline, (SELECT terms FROM lanes WHERE id = lane_id)
    FROM jobs WHERE batch_id = :id AND state = 'failed' ORDER BY id FOR NO KEY UPDATE
""")
_RESIZED = Rows("new", f"id bigint, lane_id integer, {NEEDS_COLUMNS}")
_RESIZE = text(f"""
    UPDATE jobs SET (lane_id, flops, memory, disk, deadline)
        = (new.lane_id, new.flops, new.memory, new.disk, new.deadline)
    FROM {_RESIZED} WHERE jobs.id = new.id
""")


class _NewNeeds(Strict):
    flops: Flops | None = None
    memory: Size | None = None
    disk: Size | None = None
    deadline: Duration | None = None


async def set_paused(connection: Connection, batch_id: int, *, is_paused: bool) -> None:
    """Tasks that are out go on."""
    await connection.execute(
        update(batches).where(batches.c.id == batch_id).values(is_paused=is_paused)
    )
    await announce_change(connection)


async def _held(connection: Connection, batch: Row[Any]) -> Row[Any]:
    """The batch as it is once no submission, retry or purge of it is under way."""
    await acquire(connection, Lock.SUBMISSION, batch.name)
    query = select(batches).where(batches.c.id == batch.id)
    return (await connection.execute(query.with_for_update(read=True, key_share=True))).one()


async def retry_failed(
    connection: Connection, name: str, changes: Mapping[str, Any], caller: Caller, now: datetime
) -> int:
    """Return how many jobs were opened again."""
    needs = changed_settings(_NewNeeds, {}, changes).model_dump(exclude_none=True)
    batch = await find_batch(connection, name, caller.only_own)
    if caller.max_jobs is not None:
        await acquire(connection, Lock.QUOTA, str(caller.id))
    if (await _held(connection, batch)).retired_at or batch.is_broadcast:
        raise MingaError("the jobs of a retired batch or a broadcast cannot be tried again")
    if failed := (await connection.execute(_LOCK_FAILED, {"id": batch.id})).all():
        if not caller.is_admin and batch.app_id not in (caller.app_ids or ()):
            raise ForbiddenError("you may no longer use this batch's app")
        await check_job_quota(connection, caller, len(failed))
        if needs:
            await _resize(connection, batch.id, failed, needs)
        await reopen(connection, [job.id for job in failed], now)
    return len(failed)


async def _resize(
    connection: Connection, batch_id: int, jobs: Sequence[Row[Any]], changes: dict[str, float]
) -> None:
    def fixed(stored: str) -> str:
        terms = read_terms(stored)
        return terms._replace(exact=tuple(sorted({*terms.exact, *changes}))).text()

    wanted = [(Needs._make(job[1:5])._replace(**changes), fixed(job.terms)) for job in jobs]
    lanes = zip(jobs, await open_lanes(connection, batch_id, wanted), wanted, strict=True)
    rows = ((job.id, lane_id, *needs) for job, lane_id, (needs, _) in lanes)
    await connection.execute(_RESIZE, _RESIZED.bind(rows))


async def retire_batch(connection: Connection, batch: Row[Any], now: datetime) -> int:
    """Return how many jobs the duties are to delete."""
    batch = await _held(connection, batch)
    [shown] = (await status(connection, batch.id, None, now)).batches
    if (still_open := shown.jobs.total - shown.jobs.ended) or shown.is_broadcasting:
        problem = f"has {counted(still_open, 'open job')}" if still_open else "is a broadcast"
        raise MingaError(f"the batch {problem}; use `minga cancel` first")
    change = update(batches).where(batches.c.id == batch.id)
    await connection.execute(change.values(retired_at=batch.retired_at or now))
    return shown.jobs.total - shown.purged
