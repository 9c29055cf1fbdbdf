"""The admins' page: alarms and reports."""

from datetime import UTC, datetime

from fastapi import APIRouter, Depends
from fastapi.responses import HTMLResponse

from minga.duties.alarms import list_alarms
from minga.duties.catalogue import INTERVALS
from minga.insight import batch_reports
from minga.insight.time_report import DEFAULT_THRESHOLD, time_report
from minga.insight.version_report import version_report
from minga.jobs import report_tables as tables
from minga.web.auth import overseer_in_a_browser
from minga.web.pages import page
from minga.web.services import Project

router = APIRouter(include_in_schema=False, dependencies=[Depends(overseer_in_a_browser)])


@router.get("/admin")
async def dashboard(project: Project) -> HTMLResponse:
    every: batch_reports.Asked = {"batch": None, "owner": None}
    async with project.engine.connect() as connection:
        efficiency = await batch_reports.efficiency_report(connection, every)
        sections = {
            "Alarms": tables.alarms(await list_alarms(connection, datetime.now(UTC), INTERVALS)),
            "Time": tables.time(await time_report(connection, DEFAULT_THRESHOLD)),
            "Efficiency": tables.efficiency(efficiency),
            "GPU time": tables.gpu_days(efficiency),
            "Estimates": tables.estimates(await batch_reports.estimates_report(connection, every)),
            "Memory and disk": tables.memory(await batch_reports.memory_report(connection, every)),
            "Versions": tables.versions(await version_report(connection)),
        }
    response = page("dashboard.html", project=project.settings, sections=sections)
    response.headers["cache-control"] = "no-store"
    return response
