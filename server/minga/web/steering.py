"""The part of the API that steers and explains dispatch."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Path, Query
from pydantic import AfterValidator

from minga.accounts.preferences import Venue
from minga.actions import steer, why
from minga.actions.status import find_batch
from minga.apps.fields import Label
from minga.apps.plan_classes.spec import PlanClassSpec
from minga.apps.plan_classes.store import add_plan_classes, list_plan_classes
from minga.jobs.views import PlanClassView, WhyHost, WhyJob
from minga.protocol.reply import check_trickle
from minga.results import trickles
from minga.results.cancel import cancel_batch
from minga.web.services import Project

Subject = Literal["batch", "job", "volunteer", "preferences", "host", "scores"]
AnyName = Annotated[str, Query(max_length=500, pattern=r"^[^\x00]*$")]

router = APIRouter()


@router.patch("/settings/{subject}")
async def change_settings(
    project: Project,
    subject: Subject,
    changes: dict[str, Any],
    name: AnyName = "",
    venue: Venue = "",
) -> dict[str, Any]:
    """Change some settings and return them all. `null` clears one."""
    async with project.engine.begin() as connection:
        match subject:
            case "batch":
                settings = await steer.steer_batch(connection, name, changes)
            case "job":
                limits, now = project.settings.limits, datetime.now(UTC)
                settings = await steer.steer_job(connection, name, changes, limits, now)
            case "volunteer":
                settings = await steer.steer_volunteer(connection, name, changes)
            case "preferences":
                settings = await steer.steer_preferences(connection, name, venue, changes)
            case "host":
                settings = await steer.steer_host(connection, name, changes)
            case "scores":
                settings = await steer.steer_scores(connection, changes)
    project.scheduler.feeder.note_change()
    return dict(settings)


@router.post("/cancel")
async def cancel(project: Project, batch: Label) -> int:
    """Cancel a batch's open jobs, and return how many there were."""
    async with project.engine.begin() as connection:
        return await cancel_batch(
            connection, await find_batch(connection, batch), batch, datetime.now(UTC)
        )


@router.post("/trickles", status_code=204)
async def send_trickle(
    project: Project,
    task: AnyName,
    text: Annotated[str, Body(max_length=65_536), AfterValidator(check_trickle)],
) -> None:
    async with project.engine.begin() as connection:
        await trickles.send(connection, task, text, datetime.now(UTC))


@router.post("/plan-classes", status_code=204)
async def put_plan_classes(
    project: Project, specs: Annotated[list[PlanClassSpec], Body(max_length=1000)]
) -> None:
    async with project.engine.begin() as connection:
        await add_plan_classes(connection, specs)
    project.scheduler.feeder.note_change()


@router.get("/plan-classes")
async def get_plan_classes(project: Project) -> list[PlanClassView]:
    async with project.engine.connect() as connection:
        listed = await list_plan_classes(connection)
    return [PlanClassView(name=s.name, resource=s.resource, is_built_in=b) for s, b in listed]


@router.get("/why/host/{host_id}")
async def why_host(project: Project, host_id: Annotated[int, Path(ge=1, lt=2**31)]) -> WhyHost:
    async with project.engine.connect() as connection:
        limits, now = project.settings.limits, datetime.now(UTC)
        return await why.why_host(connection, project.links, limits, host_id, now)


@router.get("/why/job")
async def why_job(project: Project, name: AnyName) -> WhyJob:
    async with project.engine.connect() as connection:
        limits, now = project.settings.limits, datetime.now(UTC)
        return await why.why_job(connection, project.links, limits, name, now)
