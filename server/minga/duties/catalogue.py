"""The background passes. Each is bounded, and safe to run twice at once or from cron."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime

from minga.credit.scale_store import update_scales
from minga.db.engine import Engine
from minga.dispatch.census import take_census
from minga.jobs.store import tidy_lanes
from minga.results.release import release_stuck
from minga.results.review import review_due_jobs
from minga.results.reviews import time_out_overdue
from minga.settings import Settings
from minga.units import HOUR, MINUTE

PASS_SIZE = 500


@dataclass(frozen=True)
class Duty:
    run: Callable[[Engine, Settings, datetime], Awaitable[int]]
    """Returns how many things it dealt with."""
    counts: str
    interval: float
    has_backlog: bool = False
    """A full pass means that more is waiting."""


async def _feeder(engine: Engine, _: Settings, now: datetime) -> int:
    async with engine.begin() as connection:
        return await tidy_lanes(connection)


async def _deadlines(engine: Engine, _: Settings, now: datetime) -> int:
    async with engine.begin() as connection:
        return await time_out_overdue(connection, now, PASS_SIZE)


async def _credit(engine: Engine, settings: Settings, now: datetime) -> int:
    return await review_due_jobs(engine, settings.limits.daily_quota, now, PASS_SIZE)


async def _scales(engine: Engine, _: Settings, now: datetime) -> int:
    async with engine.begin() as connection:
        return await update_scales(connection)


async def _release(engine: Engine, _: Settings, now: datetime) -> int:
    async with engine.begin() as connection:
        return await release_stuck(connection, now, PASS_SIZE)


async def _census(engine: Engine, _: Settings, now: datetime) -> int:
    async with engine.begin() as connection:
        return await take_census(connection, now)


DUTIES = {
    "feeder": Duty(_feeder, "lanes dropped", MINUTE),
    "deadlines": Duty(_deadlines, "tasks timed out", 5, has_backlog=True),
    # Scheduler calls send no NOTIFY, which would serialise their commits, so this one polls.
    "credit": Duty(_credit, "changes reviewed", 0.2, has_backlog=True),
    "release": Duty(_release, "jobs released", MINUTE, has_backlog=True),
    "census": Duty(_census, "apps sized", HOUR),
    "scales": Duty(_scales, "versions scaled", 10 * MINUTE),
}
