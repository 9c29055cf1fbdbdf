"""Each duty's last run, backlog and last error."""

from datetime import datetime

from sqlalchemy import select

from minga.db.engine import Connection
from minga.db.tables import duty_runs
from minga.duties.catalogue import DUTIES
from minga.duties.runs import is_overdue
from minga.figures.backlogs import BACKLOGS, Backlogs
from minga.jobs.views import DutyView


async def duty_views(
    connection: Connection, now: datetime, backlogs: Backlogs | None = None
) -> list[DutyView]:
    """Without `backlogs`, they are counted now."""
    backlogs = backlogs or await BACKLOGS.work_out(connection, now)
    runs = {run.name: run._asdict() for run in await connection.execute(select(duty_runs))}
    views = []
    for name, duty in DUTIES.items():
        facts = runs.get(name, {"name": name}) | backlogs.get(name, {})
        views.append(view := DutyView(**facts, interval=duty.interval))
        view.is_late = not view.ran_at or is_overdue(view.ran_at, duty.interval, now)
    return views
