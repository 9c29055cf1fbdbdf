"""Keeps one web process's board fresh."""

import asyncio
from collections.abc import Collection, Iterable
from contextlib import suppress
from time import monotonic

from sqlalchemy import select

from minga.apps.store import load_catalogue
from minga.db.engine import DATABASE_ERRORS, Connection, Engine, is_dead_connection, is_outage
from minga.db.events import Listener
from minga.db.tables import project
from minga.dispatch import queue_store
from minga.dispatch.board import PLENTY, Board, Broadcast
from minga.dispatch.policy import DEFAULT_CORE_FLOPS_CAP, Policy, Scores
from minga.dispatch.shares import Shares
from minga.errors import UnavailableError
from minga.files.links import Links
from minga.jobs.lanes import Lane
from minga.jobs.store import lanes_by_id, waiting_lanes
from minga.results.cases import load_distrust
from minga.settings import Limits

POLL_INTERVAL = 5.0
"""Reloading also rewinds the cursors, past which a row may have been left."""
DRY_LANE_INTERVAL = 0.5
MAX_TIME_SHARE = 0.02
"""Of unasked reloads. They slow down while a long transaction keeps dead queue rows around."""
LEAST_COUNTED = 64
_OF_THE_POLICY = ("scores", "cpu_flops_cap", "first_attempt", "maintenance_message")


def _count_up_to(lanes: int) -> int:
    return max(LEAST_COUNTED, PLENTY // max(1, lanes))


async def load_board(
    connection: Connection, links: Links, limits: Limits, shares: Shares, lanes: list[Lane]
) -> Board:
    """Load the lanes first: their apps and versions were committed before them."""
    templates = await queue_store.broadcasts(connection)
    homes = await lanes_by_id(connection, [lane_id for lane_id, _ in templates])
    row = (await connection.execute(select(*(project.c[name] for name in _OF_THE_POLICY)))).one()
    cap = row.cpu_flops_cap or DEFAULT_CORE_FLOPS_CAP
    distrust, notice = await load_distrust(connection), row.maintenance_message or None
    policy = Policy(limits, Scores(**row.scores), cap, distrust, row.first_attempt, notice)
    board = Board(await load_catalogue(connection, links), policy, shares, lanes)
    board.broadcasts = [
        Broadcast(job.id, homes[lane], job) for lane, job in templates if lane in homes
    ]
    return board


class Feeder:
    """Loads in the background. A call waits only for a change that has been announced."""

    def __init__(self, engine: Engine, links: Links, limits: Limits) -> None:
        self._engine = engine
        self._links = links
        self._limits = limits
        self._listener = Listener(engine, self.note_event)
        self._shares = Shares()
        self._board: Board | None = None
        self._loading = asyncio.Lock()
        self._background: set[asyncio.Task[None]] = set()
        self._stale_lanes: set[int] = set()
        self._is_all_stale = True
        self._heard, self._applied = 1, 0
        self._next_poll = 0.0
        self._failures = 0

    async def board(self) -> Board:
        if self._applied < self._heard:
            await self._catch_up()
        elif monotonic() > self._next_poll:
            self._next_poll, self._is_all_stale = monotonic() + POLL_INTERVAL, True
            self._catch_up_in_background()
        assert self._board
        return self._board

    def note_change(self, lane_ids: Collection[int] = ()) -> None:
        """With no lanes, anything may have changed."""
        self._stale_lanes.update(lane_ids)
        self._is_all_stale |= not lane_ids
        self._heard += 1
        self._catch_up_in_background()

    def note_dry(self, lanes: Iterable[Lane]) -> None:
        """These had nothing for some host. If they are empty, calls should stop searching them."""
        if ids := [lane.id for lane in lanes if monotonic() > lane.loaded_at + DRY_LANE_INTERVAL]:
            self.note_change(ids)

    def note_event(self, lane_ids: list[int], only_retries: bool) -> None:
        lanes = {} if self._loading.locked() or not self._board else self._board.lanes
        if only_retries and all(i in lanes and not lanes[i].sole_holder for i in lane_ids):
            return
        self.note_change(lane_ids)

    def _catch_up_in_background(self) -> None:
        async def quietly() -> None:
            # The next call tries again, and reports the fault.
            with suppress(*DATABASE_ERRORS, UnavailableError):
                await self._catch_up()

        if len(self._background) < 2:
            task = asyncio.create_task(quietly())
            self._background.add(task)
            task.add_done_callback(self._background.discard)

    async def _catch_up(self) -> None:
        failures = self._failures
        async with self._loading:
            # Or each call would wait out a silent database in its turn.
            if self._failures > failures:
                raise UnavailableError("the database did not answer")
            heard, lane_ids, is_all = self._heard, self._stale_lanes, self._is_all_stale
            self._stale_lanes, self._is_all_stale = set(), False
            try:
                if is_all or lane_ids:
                    await self._listener.ensure_listening()
                    async with self._engine.connect() as connection:
                        if is_all or not await self._load_lanes(connection, lane_ids):
                            await self._load_all(connection)
            except BaseException as error:
                self._failures += is_outage(error) and not is_dead_connection(error)
                self._is_all_stale, self._heard = True, self._heard + 1
                raise
            self._applied = heard

    async def _waiting(self, connection: Connection, ids: set[int] | None) -> list[Lane]:
        known = len(self._board.lanes) if self._board else 0
        lanes = await waiting_lanes(connection, _count_up_to(known), ids)
        now = monotonic()
        for lane in lanes:
            lane.loaded_at = now
        return lanes

    async def _load_all(self, connection: Connection) -> None:
        started = monotonic()
        lanes = await self._waiting(connection, None)
        self._board = await load_board(connection, self._links, self._limits, self._shares, lanes)
        self._next_poll = monotonic() + max(POLL_INTERVAL, (monotonic() - started) / MAX_TIME_SHARE)

    async def _load_lanes(self, connection: Connection, ids: set[int]) -> bool:
        """False if they refer to an app or a version that this process has yet to hear of."""
        assert self._board
        lanes, catalogue = await self._waiting(connection, ids), self._board.catalogue
        for lane in lanes:
            version_id = lane.terms.committed_version
            if lane.share.app_id not in catalogue.apps or (
                version_id and version_id not in catalogue.versions
            ):
                return False
        self._board.replace(ids, lanes)
        return True

    async def aclose(self) -> None:
        await asyncio.gather(*self._background)
        await self._listener.close()
