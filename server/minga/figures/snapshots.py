"""Figures that are worked out for each page in a small project, and now and then in a large one."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from time import monotonic
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import select, text
from sqlalchemy.dialects.postgresql import insert

from minga.db.engine import Connection, allow_any_plan
from minga.db.locks import Lock, acquire
from minga.db.tables import snapshots

LEAST_AGE = 9
"""Seconds, before which no snapshot is taken again."""

_IS_SMALL = text("""
    SELECT CASE WHEN greatest(
        (SELECT max(id) FROM hosts), (SELECT max(id) FROM volunteers),
        5 * (SELECT max(id) FROM batches)
    ) > 1000 THEN false ELSE (SELECT COALESCE(sum(total), 0) FROM batches) <= 20000 END
""")


class Taken[Value](NamedTuple):
    value: Value
    at: datetime | None
    """None if it was worked out just now."""


async def is_small(connection: Connection) -> bool:
    return bool(await connection.scalar(_IS_SMALL))


class Figure[Value]:
    """`time_share` is the most of the database's time that keeping it fresh may take."""

    def __init__(
        self,
        name: str,
        shape: type[Value],
        work_out: Callable[[Connection, datetime], Awaitable[Value]],
        time_share: float = 0.002,
    ) -> None:
        self.name, self.work_out = name, work_out
        self._shape, self._time_share = shape, time_share

    @cached_property
    def _adapter(self) -> TypeAdapter[Value]:
        return TypeAdapter(self._shape)

    async def get(self, connection: Connection, now: datetime) -> Taken[Value]:
        """It may commit."""
        if await is_small(connection):
            return Taken(await self.work_out(connection, now), None)
        if not (taken := await self._stored(connection)):
            # One caller works it out, and the others wait for that.
            await acquire(connection, Lock.FIGURES, self.name)
            taken = await self._stored(connection) or Taken(await self._take(connection, now), None)
            await connection.commit()
        return taken

    async def _stored(self, connection: Connection) -> Taken[Value] | None:
        query = select(snapshots).where(snapshots.c.name == self.name)
        if row := (await connection.execute(query)).first():
            # Another release may have taken it.
            with suppress(ValidationError):
                return Taken(self._adapter.validate_json(row.content), row.taken_at)
        return None

    async def refresh(self, connection: Connection, now: datetime) -> bool:
        """If it is due."""
        query = select(snapshots.c.taken_at, snapshots.c.seconds)
        last = (await connection.execute(query.where(snapshots.c.name == self.name))).first()
        lasts = max(LEAST_AGE, last.seconds / self._time_share) if last else 0
        if is_due := not last or abs((now - last.taken_at).total_seconds()) >= lasts:
            await self._take(connection, now)
        return is_due

    async def _take(self, connection: Connection, now: datetime) -> Value:
        started = monotonic()
        await allow_any_plan(connection)
        value = await self.work_out(connection, now)
        content = self._adapter.dump_json(value).decode()
        row = {"content": content, "taken_at": now, "seconds": monotonic() - started}
        new = insert(snapshots).values(name=self.name, **row)
        await connection.execute(new.on_conflict_do_update(index_elements=["name"], set_=row))
        await connection.commit()
        return value
