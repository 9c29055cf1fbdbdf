"""Credit, summed up, and every report as a figure."""

from datetime import datetime
from typing import Any

from sqlalchemy import text

from minga.apps.manifest import version_label
from minga.credit.averages import Credit
from minga.credit.totals import project_flops
from minga.db.engine import Connection
from minga.figures.snapshots import Figure
from minga.insight.batch_reports import Asked, efficiency_report, estimates_report, memory_report
from minga.insight.time_report import DEFAULT_THRESHOLD, time_report
from minga.insight.usage import usage_report
from minga.insight.version_report import version_report
from minga.jobs.report_views import (
    AppCredit,
    CreditReport,
    Earner,
    EfficiencyReport,
    Estimates,
    MemoryUse,
    TimeReport,
    Usage,
    VersionChange,
    VersionScale,
)

_NAMES = {
    "app": "SELECT name FROM apps WHERE id = totals.id",
    "team": "SELECT name FROM teams WHERE id = totals.id",
    "volunteer": "SELECT name FROM volunteers WHERE id = totals.id",
    "host": "SELECT profile ->> 'name' FROM host_profiles WHERE host_id = totals.id",
}
_SCALES = text("""
    SELECT app_id, min_avg_pfc, number, platform, plan_class, resource, pfc_samples, pfc_mean,
        pfc_scale
    FROM versions JOIN apps ON apps.id = app_id WHERE pfc_samples > 0 ORDER BY versions.id
""")


async def _leaders(
    connection: Connection, owner: str, limit: int | None, now: datetime
) -> list[Earner]:
    query = text(f"""
        SELECT id, ({_NAMES[owner]}), total, recent, updated_at FROM (
            SELECT * FROM credit_totals WHERE owner = :owner ORDER BY total DESC, id LIMIT :limit
        ) totals
    """)
    rows = await connection.execute(query, {"owner": owner, "limit": limit})
    return [
        Earner(id=row[0], name=row[1], total=row[2], recent=Credit(*row[2:]).recent_at(now))
        for row in rows
    ]


async def credit_report(connection: Connection, top: int, now: datetime) -> CreditReport:
    earners = await _leaders(connection, "app", None, now)
    apps = {app.id: AppCredit(**dict(app)) for app in earners}
    for row in await connection.execute(_SCALES):
        if app := apps.get(row.app_id):
            app.min_avg_pfc = row.min_avg_pfc or 1
            app.versions.append(
                VersionScale(
                    version=version_label(row.number, row.platform, row.plan_class),
                    resource=row.resource,
                    samples=row.pfc_samples,
                    mean_pfc=row.pfc_mean,
                    scale=row.pfc_scale or None,
                )
            )
    return CreditReport(
        project_flops=await project_flops(connection, now),
        apps=list(apps.values()),
        teams=await _leaders(connection, "team", top, now),
        volunteers=await _leaders(connection, "volunteer", top, now),
        hosts=await _leaders(connection, "host", top, now),
    )


_ALL: Asked = {"batch": None, "owner": None}
_REPORTS: list[Figure[Any]] = [
    Figure("time", TimeReport, lambda c, _: time_report(c, DEFAULT_THRESHOLD)),
    Figure("efficiency", EfficiencyReport, lambda c, _: efficiency_report(c, _ALL)),
    Figure("memory", list[MemoryUse], lambda c, _: memory_report(c, _ALL)),
    Figure("estimates", list[Estimates], lambda c, _: estimates_report(c, _ALL)),
    Figure("versions", list[VersionChange], lambda c, _: version_report(c)),
    Figure("usage", list[Usage], lambda c, _: usage_report(c, _ALL)),
    Figure("credit", CreditReport, lambda c, now: credit_report(c, 0, now)),
]
REPORTS = {figure.name: figure for figure in _REPORTS}
