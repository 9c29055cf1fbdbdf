"""Each duty's last run, backlog and last error."""

from datetime import datetime

from sqlalchemy import select, text

from minga.db.engine import Connection
from minga.db.tables import duty_runs
from minga.duties.catalogue import DUTIES
from minga.duties.runs import is_overdue
from minga.jobs.views import DutyView

_BACKLOGS = {
    "credit": "SELECT count(DISTINCT job_id) FROM reviews",
    "validate": "SELECT count(DISTINCT job_id) FROM inspections WHERE finding = 'pending'",
    "deliver": "SELECT count(*) FROM deliveries",
    "deadlines": "SELECT count(*) FROM tasks WHERE state = 'running' AND deadline_at < :now",
    "purge": """
        SELECT COALESCE(sum(CASE WHEN retired_at IS NOT NULL THEN total - purged ELSE (
            SELECT count(*) FROM jobs WHERE batch_id = batches.id
                AND ended_at < CAST(:now AS timestamptz) - make_interval(secs => expire_after)
        ) END), 0) FROM batches WHERE retired_at IS NOT NULL OR expire_after IS NOT NULL
    """,
    "files": "SELECT count(*) FROM loose_files WHERE due_at <= :now",
}


def _stuck(table: str, condition: str = "true") -> str:
    return f"""
        SELECT min(batches.name || '/' || jobs.name) || ': ' || error,
            sum(count(DISTINCT job_id)) OVER ()
        FROM {table} JOIN jobs ON jobs.id = job_id JOIN batches ON batches.id = batch_id
        WHERE error IS NOT NULL AND {condition} GROUP BY error ORDER BY count(*) DESC LIMIT 1
    """


_SET_ASIDE = {
    "credit": _stuck("reviews"),
    "validate": _stuck("inspections", "finding = 'pending'"),
    "deliver": _stuck("deliveries"),
    "generate": """
        SELECT name || ': ' || generator_error, count(*) OVER () FROM apps
        WHERE generator_error IS NOT NULL LIMIT 1
    """,
}


async def duty_views(connection: Connection, now: datetime) -> list[DutyView]:
    runs = {run.name: run._asdict() for run in await connection.execute(select(duty_runs))}
    views = []
    for name, duty in DUTIES.items():
        view = DutyView(**runs.get(name, {"name": name}), interval=duty.interval)
        view.is_late = not view.ran_at or is_overdue(view.ran_at, duty.interval, now)
        if query := _BACKLOGS.get(name):
            view.backlog = int((await connection.execute(text(query), {"now": now})).scalar_one())
        if (query := _SET_ASIDE.get(name)) and (
            row := (await connection.execute(text(query))).first()
        ):
            view.set_aside_for, view.set_aside = row[0], int(row[1])
        views.append(view)
    return views
