"""What waits for each duty, and what it has set aside."""

from datetime import datetime
from typing import Any

from sqlalchemy import text

from minga.db.engine import Connection
from minga.figures.snapshots import Figure

Backlogs = dict[str, dict[str, Any]]
"""Some fields of each duty's `DutyView`."""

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


async def _backlogs(connection: Connection, now: datetime) -> Backlogs:
    found: Backlogs = {}
    for duty, query in _BACKLOGS.items():
        count = (await connection.execute(text(query), {"now": now})).scalar_one()
        found[duty] = {"backlog": int(count)}
    for duty, query in _SET_ASIDE.items():
        if row := (await connection.execute(text(query))).first():
            found.setdefault(duty, {}).update(set_aside_for=row[0], set_aside=int(row[1]))
    return found


BACKLOGS = Figure("backlogs", Backlogs, _backlogs, time_share=0.005)
