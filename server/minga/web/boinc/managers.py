"""The calls of account managers, which hold volunteers' account keys."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.responses import Response

from minga.accounts import volunteers
from minga.accounts.computing import read_computing
from minga.accounts.preferences import DEFAULTS, read_preferences
from minga.accounts.volunteers import Volunteer
from minga.actions.account_managers import set_info
from minga.actions.hosts import steer_host
from minga.actions.teams import found_team
from minga.errors import MingaError, NotFoundError
from minga.figures.records import user_record
from minga.lookups import earners
from minga.lookups.apps import list_apps
from minga.protocol.documents import by_venue
from minga.protocol.preferences import project_fields
from minga.web.boinc.replies import SUCCESS, Given, xml
from minga.web.services import Project

_EITHER = ["GET", "POST"]

router = APIRouter()


async def _holder(project: Project, given: Given) -> Volunteer:
    async with project.engine.connect() as connection:
        return await volunteers.by_account_key(connection, given["account_key"])


Holder = Annotated[Volunteer, Depends(_holder)]


@router.api_route("/am_get_info.php", methods=_EITHER)
async def account_info(project: Project, holder: Holder) -> Response:
    async with project.engine.connect() as connection:
        who = await earners.one(connection, "volunteer", holder.id)
        team = await earners.one(connection, "team", who.team_id) if who.team_id else None
        app_ids = {app.name: app.id for app in await list_apps(connection)}
    venues = {"": DEFAULTS} | read_preferences(who.preferences)
    blocks = {name: project_fields(each.model_dump(), app_ids) for name, each in venues.items()}
    computing = who.computing and {"global_preferences": read_computing(who.computing).xml()}
    fields = {
        "weak_auth": who.weak_key,
        "global_prefs": computing or "",
        "project_prefs": {"project_preferences": by_venue(blocks)},
        "send_email": False,
        "show_hosts": who.shows_hosts,
        "venue": who.venue,
        "teamfounder": {} if team and team.founder_id == who.id else None,
    }
    return xml("am_get_info_reply", {**SUCCESS, **user_record(who, datetime.now(UTC)), **fields})


@router.api_route("/am_set_info.php", methods=_EITHER)
async def set_account_info(
    project: Project, request: Request, holder: Holder, given: Given
) -> Response:
    await set_info(project.engine, holder, given, project.origin_of(request))
    return xml("am_set_info_reply", SUCCESS)


@router.api_route("/am_set_host_info.php", methods=_EITHER)
async def set_host_info(project: Project, holder: Holder, given: Given) -> Response:
    async with project.engine.begin() as connection:
        try:
            await steer_host(connection, given["hostid"], {"venue": given["venue"]}, holder.id)
        except NotFoundError as error:
            # BOINC's number for that would say that the account is unknown.
            raise MingaError(str(error)) from None
    return xml("am_set_host_info_reply", SUCCESS)


@router.api_route("/create_team.php", methods=_EITHER)
async def create_team(project: Project, holder: Holder, given: Given) -> Response:
    details = {key: given[key] for key in ("url", "description", "country")}
    async with project.engine.begin() as connection:
        team_id = await found_team(connection, holder.id, given["name"], details)
    return xml("create_team_reply", {**SUCCESS, "team_id": team_id})
