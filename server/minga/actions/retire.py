"""Retires a batch, whose jobs and files the duties then delete."""

from datetime import datetime

from sqlalchemy import select, update

from minga.actions.status import find_batch, status
from minga.db.engine import Connection
from minga.db.locks import Lock, acquire
from minga.db.tables import batches
from minga.errors import MingaError
from minga.units import counted


async def retire_batch(connection: Connection, name: str, now: datetime) -> int:
    """Return how many jobs are to go."""
    is_it = batches.c.id == await find_batch(connection, name)
    await acquire(connection, Lock.SUBMISSION, name)
    query = select(batches).where(is_it).with_for_update(key_share=True)
    batch = (await connection.execute(query)).one()
    [shown] = (await status(connection, name)).batches
    if (still_open := shown.jobs.total - shown.jobs.ended) or shown.is_broadcasting:
        problem = f"has {counted(still_open, 'open job')}" if still_open else "is a broadcast"
        raise MingaError(f"the batch {problem}; use `minga cancel` first")
    await connection.execute(
        update(batches).where(is_it).values(retired_at=batch.retired_at or now)
    )
    return int(batch.total - batch.purged)
