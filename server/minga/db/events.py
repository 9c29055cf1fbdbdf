"""Tells web processes, when a transaction commits, that their picture of the work is stale."""

from collections.abc import Callable, Collection
from typing import Any

from sqlalchemy import text

from minga.db.engine import Connection, Engine

_CHANNEL = "minga_work"
_NOTIFY = text(f"SELECT pg_notify('{_CHANNEL}', :lanes)")
_MAX_LANES_NAMED = 300


async def announce_change(connection: Connection) -> None:
    await connection.execute(_NOTIFY, {"lanes": ""})


async def announce_retries(connection: Connection, lane_ids: Collection[int]) -> None:
    """Jobs went back into these lanes, which matters only where the lanes look empty."""
    named = lane_ids if len(lane_ids) <= _MAX_LANES_NAMED else ()
    await connection.execute(_NOTIFY, {"lanes": ",".join(map(str, named))})


class Listener:
    """Calls back with the lanes that got retries, or with none when anything may have changed."""

    def __init__(self, engine: Engine, on_event: Callable[[list[int]], None]) -> None:
        self._engine = engine
        self._on_event = on_event
        self._connection: Connection | None = None
        self._driver: Any = None

    async def ensure_listening(self) -> None:
        if self._driver and not self._driver.is_closed():
            return
        await self.close()
        self._connection = await self._engine.connect()
        driver: Any = (await self._connection.get_raw_connection()).driver_connection
        await driver.add_listener(_CHANNEL, self._heard)
        driver.add_termination_listener(lambda _: self._on_event([]))
        self._driver = driver

    def _heard(self, _connection: object, _pid: int, _channel: str, lanes: str) -> None:
        self._on_event([int(lane) for lane in lanes.split(",") if lane])

    async def close(self) -> None:
        if connection := self._connection:
            self._connection = self._driver = None
            await connection.invalidate()
            await connection.close()
