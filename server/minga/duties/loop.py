"""Runs duties: once, or each at its own interval until told to stop."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import UTC, datetime
from time import monotonic

from minga.db.engine import DATABASE_ERRORS, Engine, brief, is_contention, is_outage
from minga.db.identity import load_identity
from minga.duties.catalogue import DUTIES
from minga.duties.runs import note_failure, note_run
from minga.files.stores import blob_store
from minga.hooks.process import HookProcesses
from minga.logs import log
from minga.project_folder import ProjectFolder
from minga.results.hooked import Workplace

RETRY_AFTER = 2.0
NOTE_EVERY = 5.0
SLOW_PASS = 1.5
STOP_WITHIN = 5.0


@asynccontextmanager
async def open_workplace(
    folder: ProjectFolder, engine: Engine, secret: bytes
) -> AsyncIterator[Workplace]:
    blobs = blob_store(folder)
    async with aclosing(HookProcesses(blobs, folder.root)) as hooks:
        yield Workplace(folder.settings, secret, engine, blobs, hooks)


async def _pass(name: str, place: Workplace, now: datetime) -> int:
    try:
        return await DUTIES[name].run(place, now)
    except Exception as error:
        with suppress(*DATABASE_ERRORS):
            await note_failure(place.engine, name, brief(error))
        raise


async def run_now(name: str, folder: ProjectFolder, engine: Engine, now: datetime) -> int:
    """Deal with all that was due at `now`."""
    async with open_workplace(folder, engine, (await load_identity(engine)).secret) as place:
        total = count = await _pass(name, place, now)
        while DUTIES[name].has_more_after(count):
            total += (count := await _pass(name, place, now))
    await note_run(engine, name)
    return total


class _Repeater:
    def __init__(self, name: str, place: Workplace, stop: asyncio.Event) -> None:
        self._name, self._duty, self._place, self._stop = name, DUTIES[name], place, stop
        self._noted_at = -NOTE_EVERY

    async def _pass_and_pause(self) -> None:
        try:
            count = await _pass(self._name, self._place, datetime.now(UTC))
            pause = 0 if self._duty.has_more_after(count) else self._duty.interval
            if monotonic() >= self._noted_at + NOTE_EVERY:
                self._noted_at = monotonic()
                await note_run(self._place.engine, self._name)
        except Exception as error:
            report = log.warning if is_outage(error) or is_contention(error) else log.exception
            report("a duty failed, and will be tried again", duty=self._name, cause=brief(error))
            pause = RETRY_AFTER
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stop.wait(), pause)

    async def run(self) -> None:
        passes: set[asyncio.Task[None]] = set()
        slow = self._duty.interval + SLOW_PASS
        try:
            while not self._stop.is_set():
                if len(passes) < self._duty.at_once:
                    passes.add(asyncio.create_task(self._pass_and_pause()))
                _, passes = await asyncio.wait(passes, timeout=slow, return_when="FIRST_COMPLETED")
                if self._stop.is_set() and passes:
                    await asyncio.wait(passes, timeout=STOP_WITHIN)
        finally:
            for unfinished in passes:
                unfinished.cancel()
            await asyncio.gather(*passes, return_exceptions=True)


async def run_until(stop: asyncio.Event, place: Workplace) -> None:
    await asyncio.gather(*(_Repeater(name, place, stop).run() for name in DUTIES))
