"""The part of the API about trust, credit, retention and the duties."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Path, Query

from minga.actions import apps, recalls, reports
from minga.actions.retire import retire_batch
from minga.apps.fields import Label, Name
from minga.duties.status import duty_views
from minga.jobs.report_views import CreditReport, Usage
from minga.jobs.views import Backlog, DutyView, Recalled, RecallView
from minga.results.distrust import Kind
from minga.web.services import Project
from minga.web.steering import AnyName

router = APIRouter()


@router.post("/recalls")
async def recall(project: Project, kind: Kind, name: AnyName, dry_run: bool = False) -> Recalled:
    """Distrust something, and run the jobs whose results rested on it again."""
    return await recalls.run_recall(project.engine, kind, name, datetime.now(UTC), is_trial=dry_run)


@router.get("/recalls")
async def get_recalls(project: Project) -> list[RecallView]:
    async with project.engine.connect() as connection:
        return await recalls.list_recalls(connection)


@router.delete("/recalls/{recall_id}", status_code=204)
async def lift_recall(project: Project, recall_id: Annotated[int, Path(ge=1, lt=2**31)]) -> None:
    async with project.engine.begin() as connection:
        await recalls.lift_recall(connection, recall_id, datetime.now(UTC))
    project.scheduler.feeder.note_change()


@router.post("/retire")
async def retire(project: Project, batch: Label) -> int:
    """Delete an ended batch's jobs and files for good, and return how many jobs those are."""
    async with project.engine.begin() as connection:
        return await retire_batch(connection, batch, datetime.now(UTC))


@router.get("/apps/{app}/backlog")
async def get_backlog(project: Project, app: Name) -> Backlog:
    async with project.engine.connect() as connection:
        return await apps.app_backlog(connection, app, datetime.now(UTC))


@router.get("/duties")
async def get_duties(project: Project) -> list[DutyView]:
    async with project.engine.connect() as connection:
        return await duty_views(connection, datetime.now(UTC))


@router.get("/reports/credit")
async def credit_report(
    project: Project, top: Annotated[int, Query(ge=1, le=100_000)] = 10
) -> CreditReport:
    async with project.engine.connect() as connection:
        return await reports.credit_report(connection, top, datetime.now(UTC))


@router.get("/reports/usage")
async def usage_report(project: Project, batch: Label | None = None) -> list[Usage]:
    async with project.engine.connect() as connection:
        return await reports.usage_report(connection, batch)
