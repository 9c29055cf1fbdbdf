"""The part of the API that gives reports, alarms and metrics."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.responses import PlainTextResponse

from minga.actions import metrics
from minga.apps.fields import Label
from minga.duties.alarms import WEBHOOK_SUBJECT, list_alarms
from minga.duties.catalogue import INTERVALS
from minga.figures import reports
from minga.insight import batch_reports
from minga.insight.time_report import DEFAULT_THRESHOLD, time_report
from minga.insight.usage import usage_report
from minga.insight.version_report import version_report
from minga.jobs import report_views as views
from minga.jobs.status import find_batch
from minga.results import webhooks
from minga.web.api.auth import Admin, Overseer, Reader
from minga.web.services import Project

router = APIRouter()


async def _asked(project: Project, who: Reader, batch: Label | None = None) -> batch_reports.Asked:
    async with project.engine.connect() as connection:
        batch_id = (await find_batch(connection, batch, who.only_own)).id if batch else None
    return {"batch": batch_id, "owner": who.only_own}


Asked = Annotated[batch_reports.Asked, Depends(_asked)]


@router.get("/reports/usage")
async def get_usage(project: Project, asked: Asked) -> list[views.Usage]:
    async with project.engine.connect() as connection:
        return await usage_report(connection, asked)


@router.get("/reports/efficiency")
async def get_efficiency(project: Project, asked: Asked) -> views.EfficiencyReport:
    async with project.engine.connect() as connection:
        return await batch_reports.efficiency_report(connection, asked)


@router.get("/reports/memory")
async def get_memory(project: Project, asked: Asked) -> list[views.MemoryUse]:
    async with project.engine.connect() as connection:
        return await batch_reports.memory_report(connection, asked)


@router.get("/reports/estimates")
async def get_estimates(project: Project, asked: Asked) -> list[views.Estimates]:
    async with project.engine.connect() as connection:
        return await batch_reports.estimates_report(connection, asked)


@router.get("/reports/time")
async def get_time(
    project: Project,
    _: Overseer,
    threshold: Annotated[float, Query(ge=0, le=1)] = DEFAULT_THRESHOLD,
) -> views.TimeReport:
    async with project.engine.connect() as connection:
        return await time_report(connection, threshold)


@router.get("/reports/versions")
async def get_version_changes(project: Project, _: Overseer) -> list[views.VersionChange]:
    async with project.engine.connect() as connection:
        return await version_report(connection)


@router.get("/reports/credit")
async def get_credit(
    project: Project, _: Overseer, top: Annotated[int, Query(ge=1, le=100_000)] = 10
) -> views.CreditReport:
    async with project.engine.connect() as connection:
        return await reports.credit_report(connection, top, datetime.now(UTC))


@router.get("/alarms")
async def get_alarms(project: Project, _: Overseer, with_past: bool = False) -> list[views.Alarm]:
    async with project.engine.connect() as connection:
        return await list_alarms(connection, datetime.now(UTC), INTERVALS, with_past=with_past)


@router.get("/alarms/secret")
async def get_alarm_secret(project: Project, _: Admin) -> str:
    return webhooks.shown_secret(webhooks.signing_key(project.identity.secret, WEBHOOK_SUBJECT))


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(project: Project, _: Overseer) -> bytes:
    """In Prometheus's text format."""
    async with project.engine.connect() as connection:
        return await metrics.exposition(connection, datetime.now(UTC))
