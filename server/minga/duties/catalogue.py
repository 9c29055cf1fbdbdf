"""The background passes. Each is bounded, and safe to run twice at once or from cron."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from minga.credit.scale_store import update_scales
from minga.db.engine import Connection, Engine
from minga.dispatch.census import take_census
from minga.jobs.store import tidy_lanes
from minga.results.release import release_stuck
from minga.results.review import review_due_jobs
from minga.results.reviews import time_out_overdue
from minga.settings import Settings
from minga.units import HOUR, MINUTE

PASS_SIZE = 500

Pass = Callable[[Engine, Settings, datetime], Awaitable[int]]
"""Returns how many things it dealt with."""


@dataclass(frozen=True)
class Duty:
    run: Pass
    counts: str
    interval: float
    has_backlog: bool = False
    """A full pass means that more is waiting."""


async def _credit(engine: Engine, settings: Settings, now: datetime) -> int:
    return await review_due_jobs(engine, settings.limits.daily_quota, now, PASS_SIZE)


def _in_transaction(work: Callable[[Connection, datetime], Awaitable[int]]) -> Pass:
    async def run(engine: Engine, _: Settings, now: datetime) -> int:
        async with engine.begin() as connection:
            return await work(connection, now)

    return run


_deadlines = _in_transaction(partial(time_out_overdue, limit=PASS_SIZE))
_release = _in_transaction(partial(release_stuck, limit=PASS_SIZE))
_feeder = _in_transaction(lambda connection, _: tidy_lanes(connection))
_scales = _in_transaction(lambda connection, _: update_scales(connection))

DUTIES = {
    # Scheduler calls send no NOTIFY, which would serialise their commits, so this one polls.
    "credit": Duty(_credit, "changes reviewed", 0.2, has_backlog=True),
    "deadlines": Duty(_deadlines, "tasks timed out", 5, has_backlog=True),
    "release": Duty(_release, "jobs released", MINUTE, has_backlog=True),
    "feeder": Duty(_feeder, "lanes dropped", MINUTE),
    "scales": Duty(_scales, "versions scaled", 10 * MINUTE),
    "census": Duty(_in_transaction(take_census), "apps sized", HOUR),
}
