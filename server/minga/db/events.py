"""Tells web processes, when a transaction commits, that their picture of the work is stale."""

from collections.abc import Callable, Collection
from typing import Any

from sqlalchemy import text

from minga.db.engine import Connection, Engine

_CHANNEL = "minga_work"
_NOTIFY = text(f"SELECT pg_notify('{_CHANNEL}', :lanes)")
_MAX_LANES_NAMED = 600
_RETRIES = "retries "


async def announce_change(connection: Connection) -> None:
    await connection.execute(_NOTIFY, {"lanes": ""})


async def announce_lanes(
    connection: Connection, lane_ids: Collection[int], *, only_retries: bool = False
) -> None:
    """Jobs went into these lanes. With none, anything may have changed.

    Retries matter only to a process that thinks a lane is empty.
    """
    named = ",".join(map(str, lane_ids)) if len(lane_ids) <= _MAX_LANES_NAMED else ""
    await connection.execute(_NOTIFY, {"lanes": named and _RETRIES * only_retries + named})


class Listener:
    """Calls back with the lanes, none if anything may have changed, and `only_retries`."""

    def __init__(self, engine: Engine, on_event: Callable[[list[int], bool], None]) -> None:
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
        driver.add_termination_listener(self._lost)
        self._driver = driver

    def _heard(self, _connection: object, _pid: int, _channel: str, lanes: str) -> None:
        ids = [int(lane) for lane in lanes.removeprefix(_RETRIES).split(",") if lane]
        self._on_event(ids, lanes.startswith(_RETRIES))

    def _lost(self, _connection: object) -> None:
        if self._driver is not None:
            self._on_event([], False)

    async def close(self) -> None:
        if connection := self._connection:
            self._connection = self._driver = None
            await connection.invalidate()
            await connection.close()
