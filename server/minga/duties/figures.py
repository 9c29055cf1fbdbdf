"""Keeps the figures that pages show fresh."""

from datetime import datetime
from typing import Any

from minga.db.engine import Engine, allow_any_plan
from minga.db.locks import Lock, if_free
from minga.figures.backlogs import BACKLOGS
from minga.figures.community import COMMUNITY, LEADERS
from minga.figures.fleet import FLEET, REACH
from minga.figures.history import take_sample
from minga.figures.reports import REPORTS
from minga.figures.snapshots import Figure, is_small
from minga.figures.work import WORK

_FIGURES: list[Figure[Any]] = [WORK, BACKLOGS, FLEET, COMMUNITY, LEADERS, REACH, *REPORTS.values()]


async def refresh_figures(engine: Engine, now: datetime) -> int:
    """Return how many were due."""
    count = 0
    async with engine.connect() as connection, if_free(connection, Lock.FIGURES, "") as is_mine:
        if is_mine:
            for figure in [] if await is_small(connection) else _FIGURES:
                count += await figure.refresh(connection, now)
            await allow_any_plan(connection)
            count += await take_sample(connection, now)
            await connection.commit()
    return count
