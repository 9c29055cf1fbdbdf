"""The background passes. Each is bounded, and safe to run twice at once or from cron."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from minga.credit.scale_store import update_scales
from minga.db.engine import Connection
from minga.dispatch.census import take_census
from minga.dispatch.fleet import survey
from minga.dispatch.hurry import mark_late_tasks
from minga.dispatch.probes import send_probes
from minga.dispatch.release import release_stuck
from minga.duties.alarms import watch
from minga.duties.figures import refresh_figures
from minga.duties.history import keep_history
from minga.figures.export import export_statistics
from minga.files.deletion import delete_loose_files
from minga.files.links import Links
from minga.jobs.store import tidy_lanes
from minga.results import retention
from minga.results.brake import pause_failing_versions
from minga.results.cancel import end_dropped
from minga.results.deliveries import deliver_due
from minga.results.generators import generate
from minga.results.hooked import Workplace
from minga.results.inspections import inspect_due
from minga.results.review import review_due_jobs
from minga.results.reviews import time_out_overdue
from minga.units import HOUR, MINUTE

PASS_SIZE = 500
_HOOK_PASSES = 4

Pass = Callable[[Workplace, datetime], Awaitable[int]]
"""Returns how many things it dealt with."""


@dataclass(frozen=True)
class Duty:
    run: Pass
    counts: str
    interval: float
    full_pass: int | None = None
    """A pass that deals with this many may have left more."""
    at_once: int = 1
    """More passes start beside one that is slow, up to this many."""

    def has_more_after(self, count: int) -> bool:
        return self.full_pass is not None and count >= self.full_pass


async def _credit(place: Workplace, now: datetime) -> int:
    return await review_due_jobs(place.engine, place.settings.limits.daily_quota, now, PASS_SIZE)


async def _purge(place: Workplace, now: datetime) -> int:
    limits = now, now + timedelta(seconds=place.settings.delete_after), PASS_SIZE
    ended = await end_dropped(place.engine)
    purged = await retention.purge(place.engine, *limits)
    return ended + purged + await retention.thin(place.engine, *limits)


async def _files(place: Workplace, now: datetime) -> int:
    if (count := await delete_loose_files(place.engine, place.blobs, now, PASS_SIZE)) < PASS_SIZE:
        count += await asyncio.to_thread(place.blobs.sweep_incoming, now.timestamp())
    return count


async def _fleet(place: Workplace, now: datetime) -> int:
    links, limits = Links(place.settings.url, place.secret), place.settings.limits
    async with place.engine.connect() as connection:
        count = await survey(connection, links, limits, now)
        await send_probes(connection, now)
    return count


async def _statistics(place: Workplace, now: datetime) -> int:
    return await export_statistics(place.engine, place.blobs, now)


def _in_transaction(work: Callable[[Connection, datetime], Awaitable[int]]) -> Pass:
    async def run(place: Workplace, now: datetime) -> int:
        async with place.engine.begin() as connection:
            return await work(connection, now)

    return run


_deadlines = _in_transaction(partial(time_out_overdue, limit=PASS_SIZE))
_release = _in_transaction(partial(release_stuck, limit=PASS_SIZE))
_feeder = _in_transaction(lambda connection, _: tidy_lanes(connection))
_scales = _in_transaction(lambda connection, _: update_scales(connection))

DUTIES: dict[str, Duty] = {
    # Scheduler calls send no NOTIFY, which would serialise their commits, so these poll.
    "credit": Duty(_credit, "changes reviewed", 0.2, PASS_SIZE),
    "validate": Duty(inspect_due, "results inspected", 0.2, 1, _HOOK_PASSES),
    "deliver": Duty(deliver_due, "deliveries tried", 0.5, 1, _HOOK_PASSES),
    "generate": Duty(generate, "jobs made", 1, PASS_SIZE, _HOOK_PASSES),
    "deadlines": Duty(_deadlines, "tasks timed out", 5, PASS_SIZE),
    "purge": Duty(_purge, "jobs ended, purged or thinned", 5, 1),
    "files": Duty(_files, "files looked at", 5, PASS_SIZE),
    "brake": Duty(
        lambda place, now: pause_failing_versions(place.engine, now), "versions paused", 2
    ),
    "alarms": Duty(lambda place, now: watch(place, now, INTERVALS), "alarms changed", MINUTE),
    "hurry": Duty(_in_transaction(mark_late_tasks), "tasks found late", MINUTE),
    "fleet": Duty(_fleet, "hosts surveyed", MINUTE),
    "release": Duty(_release, "jobs released", MINUTE, PASS_SIZE),
    "feeder": Duty(_feeder, "lanes closed", MINUTE),
    "scales": Duty(_scales, "versions scaled", 10 * MINUTE),
    "census": Duty(_in_transaction(take_census), "apps sized", HOUR),
    "figures": Duty(lambda place, now: refresh_figures(place.engine, now), "figures taken", 10),
    "history": Duty(_in_transaction(keep_history), "rows noted or forgotten", HOUR),
    "statistics": Duty(_statistics, "records exported", 6 * HOUR),
}
INTERVALS: dict[str, float] = {name: duty.interval for name, duty in DUTIES.items()}
