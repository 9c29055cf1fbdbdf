"""When each duty last ran, and whether that is too long ago."""

from collections.abc import Mapping
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert

from minga.db.engine import Connection, Engine
from minga.db.tables import duty_runs, reviews
from minga.units import MINUTE, show_duration

LATE_AFTER = 90
"""Seconds beyond a duty's interval. Cron runs none more often than once a minute."""
BEHIND_AFTER = 5 * MINUTE


async def _note(engine: Engine, name: str, **values: object) -> None:
    row = insert(duty_runs).values(name=name, **values)
    async with engine.begin() as connection:
        await connection.execute(row.on_conflict_do_update(index_elements=["name"], set_=values))


async def note_run(engine: Engine, name: str) -> None:
    await _note(engine, name, ran_at=func.now())


async def note_failure(engine: Engine, name: str, error: str) -> None:
    await _note(engine, name, failed_at=func.now(), error=error)


def is_overdue(ran_at: datetime, interval: float, now: datetime) -> bool:
    return (now - ran_at).total_seconds() > interval + LATE_AFTER


async def late_duties(
    connection: Connection, now: datetime, intervals: Mapping[str, float]
) -> dict[str, str]:
    """Those that have stopped or fallen behind, and how."""
    late = {
        run.name: f"It last worked {show_duration((now - run.ran_at).total_seconds())} ago."
        for run in await connection.execute(select(duty_runs))
        if run.ran_at and run.name in intervals and is_overdue(run.ran_at, intervals[run.name], now)
    }
    oldest = await connection.scalar(select(func.min(reviews.c.due_at)))
    if oldest and (behind := (now - oldest).total_seconds()) > BEHIND_AFTER:
        late["credit"] = f"A report has waited {show_duration(behind)} to be judged."
    return late
