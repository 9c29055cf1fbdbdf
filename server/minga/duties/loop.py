"""Runs duties: once, or each at its own interval until told to stop."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

from minga.db.engine import Engine, brief, is_outage
from minga.duties.catalogue import DUTIES, PASS_SIZE, Duty
from minga.logs import log
from minga.settings import Settings

RETRY_AFTER = 2.0


async def run_once(duty: Duty, engine: Engine, settings: Settings, now: datetime) -> int:
    """Deal with all that was due at `now`."""
    total = 0
    while True:
        count = await duty.run(engine, settings, now)
        total += count
        if not duty.has_backlog or count < PASS_SIZE:
            return total


async def run_until(stop: asyncio.Event, engine: Engine, settings: Settings) -> None:
    async def repeat(name: str, duty: Duty) -> None:
        while not stop.is_set():
            try:
                count = await duty.run(engine, settings, datetime.now(UTC))
                pause = 0 if duty.has_backlog and count >= PASS_SIZE else duty.interval
            except Exception as error:
                report = log.warning if is_outage(error) else log.exception
                report("a duty failed, and will be tried again", duty=name, cause=brief(error))
                pause = RETRY_AFTER
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), pause)

    await asyncio.gather(*(repeat(name, duty) for name, duty in DUTIES.items()))
