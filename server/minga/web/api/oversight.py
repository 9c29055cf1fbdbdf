"""The part of the API that is for admins alone: hosts, volunteers, recalls and duties."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Query

from minga.accounts.preferences import Venue
from minga.actions import app_settings, hosts, maintenance, people, preferences, recalls, steer, why
from minga.duties.status import duty_views
from minga.jobs.views import DutyView, HostView, Recalled, RecallView, WhyHost
from minga.lookups.earners import team_name
from minga.results.distrust import Kind
from minga.web.parameters import AfterId, AnyName, Id, Limit
from minga.web.services import Project

router = APIRouter()


@router.get("/hosts")
async def get_hosts(project: Project, after: AfterId = 0, limit: Limit = 1000) -> list[HostView]:
    async with project.engine.connect() as connection:
        return await hosts.list_hosts(connection, after, limit)


@router.put("/hosts/{host_id}/trusted", status_code=204)
async def set_trusted(project: Project, host_id: Id, is_trusted: Annotated[bool, Body()]) -> None:
    async with project.engine.begin() as connection:
        await hosts.trust_host(connection, host_id, datetime.now(UTC), is_trusted=is_trusted)


@router.post("/hosts/{host_id}/reset", status_code=204)
async def reset_host(project: Project, host_id: Id) -> None:
    """Forget what has cut its quotas, and what could not start on it."""
    async with project.engine.begin() as connection:
        await hosts.reset_host(connection, host_id)


@router.get("/why/host/{host_id}")
async def why_host(project: Project, host_id: Id) -> WhyHost:
    async with project.engine.connect() as connection:
        board = await why.fresh_board(connection, project.links, project.settings.limits)
        return await why.why_host(connection, board, host_id, datetime.now(UTC))


@router.patch("/settings/{subject}")
async def change_settings(
    project: Project,
    subject: Literal["app", "volunteer", "preferences", "host", "scores"],
    changes: dict[str, Any],
    name: AnyName = "",
    venue: Venue = "",
) -> dict[str, Any]:
    """Change some settings and return them all. `null` clears one."""
    async with project.engine.begin() as connection:
        match subject:
            case "app":
                settings = await app_settings.steer_app(connection, name, changes)
            case "volunteer":
                now = datetime.now(UTC)
                settings = await people.steer_volunteer(connection, name, changes, now)
            case "preferences":
                settings = await preferences.steer_preferences(connection, name, venue, changes)
            case "host":
                settings = await hosts.steer_host(connection, name, changes)
            case "scores":
                settings = await steer.steer_scores(connection, changes)
    project.scheduler.feeder.note_change()
    return dict(settings)


@router.post("/recalls")
async def recall(project: Project, kind: Kind, name: AnyName, dry_run: bool = False) -> Recalled:
    """Distrust something, and run the jobs whose results rested on it again."""
    return await recalls.run_recall(project.engine, kind, name, datetime.now(UTC), is_trial=dry_run)


@router.get("/recalls")
async def get_recalls(project: Project) -> list[RecallView]:
    async with project.engine.connect() as connection:
        return await recalls.list_recalls(connection)


@router.delete("/recalls/{recall_id}", status_code=204)
async def lift_recall(project: Project, recall_id: Id) -> None:
    async with project.engine.begin() as connection:
        await recalls.lift_recall(connection, recall_id, datetime.now(UTC))
    project.scheduler.feeder.note_change()


@router.get("/duties")
async def get_duties(project: Project) -> list[DutyView]:
    async with project.engine.connect() as connection:
        return await duty_views(connection, datetime.now(UTC))


@router.get("/teams/{team_id}/name")
async def get_team_name(project: Project, team_id: Id) -> str:
    """Jobs are placed by it."""
    async with project.engine.connect() as connection:
        return await team_name(connection, team_id)


@router.put("/maintenance", status_code=204)
async def set_maintenance(
    project: Project, message: Annotated[str, Query(max_length=500, pattern=r"^[^\x00]*$")] = ""
) -> None:
    """Hosts are told the message, and to come back later. An empty one ends that."""
    async with project.engine.begin() as connection:
        await maintenance.set_maintenance(connection, message, datetime.now(UTC))
    project.scheduler.feeder.note_change()
