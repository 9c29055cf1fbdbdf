"""Keeps one web process's picture of apps, versions and waiting lanes fresh."""

from dataclasses import dataclass
from time import monotonic

from minga.apps.catalogue import Catalogue
from minga.apps.store import load_catalogue
from minga.db.engine import Engine
from minga.db.events import Listener
from minga.files.links import Links
from minga.jobs.lanes import Lane
from minga.jobs.store import waiting_lanes

POLL_INTERVAL = 5.0
"""Reloading also rewinds the cursors, past which a row may have been left."""
HURRIED_INTERVAL = 0.5
MAX_TIME_SHARE = 0.02
"""Of unasked reloads. They slow down while a long transaction keeps dead queue rows around."""


@dataclass(frozen=True)
class Picture:
    catalogue: Catalogue
    lanes: list[Lane]


class Feeder:
    def __init__(self, engine: Engine, links: Links) -> None:
        self._engine = engine
        self._links = links
        self._listener = Listener(engine, self._on_event)
        self._picture: Picture | None = None
        self._open_lanes: set[int] = set()
        self._is_stale = True
        self._earliest_reload = self._next_reload = 0.0

    async def picture(self) -> Picture:
        if self._picture and not self._is_stale and monotonic() < self._next_reload:
            return self._picture
        self._picture, self._open_lanes = None, set()
        await self._listener.ensure_listening()
        self._is_stale = False
        async with self._engine.connect() as connection:
            started = monotonic()
            # Lanes first: their apps were committed before them.
            lanes = await waiting_lanes(connection)
            rest = (monotonic() - started) / MAX_TIME_SHARE
            self._picture = Picture(await load_catalogue(connection, self._links), lanes)
        self._open_lanes = {lane.id for lane in lanes if lane.sole_holder is None}
        self._earliest_reload = monotonic() + max(HURRIED_INTERVAL, rest)
        self._next_reload = monotonic() + max(POLL_INTERVAL, rest)
        return self._picture

    def hurry(self) -> None:
        """A lane seems to be empty. Reload soon, so that calls stop searching it."""
        self._next_reload = self._earliest_reload

    def reload_next_time(self) -> None:
        self._is_stale = True

    def _on_event(self, retried_lanes: list[int]) -> None:
        if not retried_lanes or not self._open_lanes.issuperset(retried_lanes):
            self._is_stale = True

    async def aclose(self) -> None:
        await self._listener.close()
