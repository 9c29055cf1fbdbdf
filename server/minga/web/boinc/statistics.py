"""What statistics sites and monitors read: users, teams, the server's status and the export."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter
from fastapi.responses import FileResponse, RedirectResponse, Response, StreamingResponse

from minga.accounts import volunteers
from minga.duties.status import duty_views
from minga.errors import MingaError, NotFoundError
from minga.figures import export
from minga.figures.backlogs import BACKLOGS
from minga.figures.community import COMMUNITY
from minga.figures.records import host_record, team_record, user_record
from minga.figures.work import WORK
from minga.lookups import earners
from minga.protocol.accounts import read_id
from minga.protocol.documents import DECLARATION, Fields, element, elements
from minga.units import HOUR
from minga.web.boinc.replies import Given, xml
from minga.web.pages.guards import NEWEST, Anyone
from minga.web.services import Project

MAX_TEAMS = 100
_PAGE = 500

_EXPORTED = (export.SUMMARY, *export.DUMPS)

router = APIRouter()


def _long_list(
    root: str,
    head: Fields,
    page_beyond: Callable[[int], Awaitable[earners.Listed]],
    first: int,
    lines: Callable[[Any], str],
) -> Response:
    async def pieces() -> AsyncIterator[str]:
        yield f"{DECLARATION}<{root}>\n{elements(head)}"
        cursor = first
        while page := await page_beyond(cursor):
            yield "".join(map(lines, page))
            cursor = page[-1].id
        yield f"</{root}>\n"

    return StreamingResponse(pieces(), media_type="text/xml")


@router.get("/show_user.php")
async def show_user(project: Project, given: Given) -> Response:
    if given["format"] != "xml":
        return RedirectResponse(f"{project.settings.path}volunteers/{read_id(given['userid'])}")
    now, key = datetime.now(UTC), given["auth"]
    async with project.engine.connect() as connection:
        its_id = (
            (await volunteers.by_account_key(connection, key)).id
            if key
            else read_id(given["userid"])
        )
        who = await earners.one(connection, "volunteer", its_id, only_public=not key)
    if not key:
        return xml("user", _public_record(who, now))

    async def hosts(before: int) -> earners.Listed:
        async with project.engine.connect() as connection:
            return await earners.hosts_of(connection, who.id, before, _PAGE)

    def lines(host: Any) -> str:
        return element("host", host_record(host, now) | {"venue": host.venue})

    return _long_list("user", user_record(who, now) | {"venue": who.venue}, hosts, NEWEST, lines)


def _public_record(who: Any, now: datetime) -> Fields:
    """The id that links their projects goes out only with their consent."""
    return user_record(who, now) | ({} if who.exported_since else {"cpid": None})


@router.get("/team_lookup.php")
async def team_lookup(project: Project, given: Given) -> Response:
    now = datetime.now(UTC)
    async with project.engine.connect() as connection:
        if given["team_id"]:
            team = await earners.one(
                connection, "team", read_id(given["team_id"]), only_public=True
            )
            return xml("team", team_record(team, now))
        found: Iterable[Any]
        if ids := [read_id(each) for each in given["team_ids"].split(",") if each]:
            if len(ids) > MAX_TEAMS:
                raise MingaError(f"ask for at most {MAX_TEAMS} teams")
            found = await earners.ranked(connection, "team", ids)
        else:
            found = await earners.named(connection, "team", given["team_name"], MAX_TEAMS)
    return xml("teams", {"team": [team_record(team, now) for team in found if team.is_public]})


@router.get("/team_email_list.php")
async def team_members(project: Project, given: Given) -> Response:
    now = datetime.now(UTC)
    async with project.engine.connect() as connection:
        team = await earners.one(connection, "team", read_id(given["teamid"]), only_public=True)

    async def members(after: int) -> earners.Listed:
        async with project.engine.connect() as connection:
            return await earners.members_after(connection, team.name, after, _PAGE)

    def lines(who: Any) -> str:
        return element("user", _public_record(who, now)) if who.is_public else ""

    return _long_list("users", {}, members, 0, lines)


@router.api_route("/server_status.php", methods=["GET", "POST"])
async def server_status(project: Project, given: Given) -> Response:
    if given["xml"] in ("", "0") and not given["counts"]:
        return RedirectResponse(f"{project.settings.path}status")
    now = datetime.now(UTC)
    async with project.engine.connect() as connection:
        work = (await WORK.get(connection, now)).value
        community = (await COMMUNITY.get(connection, now)).value
        duties = await duty_views(connection, now, (await BACKLOGS.get(connection, now)).value)
    waiting = {duty.name: duty.backlog or 0 for duty in duties}
    if given["counts"]:
        counts = {
            "results_ready_to_send": work.jobs.waiting,
            "results_in_progress": work.jobs.running,
            "results_need_file_delete": waiting["files"],
            "wus_need_validate": waiting["credit"] + waiting["validate"],
            "wus_need_assimilate": waiting["deliver"],
            "wus_need_file_delete": waiting["purge"],
        }
        return xml("job_counts", counts)
    daemons = [
        {"host": "server", "command": d.name, "status": "not running" if d.is_late else "running"}
        for d in duties
    ]
    states = {
        "results_ready_to_send": work.jobs.waiting,
        "results_in_progress": work.jobs.running,
        "workunits_waiting_for_validation": waiting["credit"] + waiting["validate"],
        "workunits_waiting_for_assimilation": waiting["deliver"],
        "workunits_waiting_for_deletion": waiting["purge"],
        "results_waiting_for_deletion": waiting["files"],
        "transitioner_backlog_hours": work.review_delay / HOUR,
        "current_floating_point_speed": community.flops / 1e9,
    }
    for noun, count in {"users": community.volunteers, "hosts": community.hosts}.items():
        states[f"{noun}_with_credit"] = count.with_credit
        states[f"{noun}_with_recent_credit"] = count.with_recent_credit
        states[f"{noun}_registered_in_past_24_hours"] = count.new
    apps = [
        {"id": app.id, "name": app.name, "unsent": app.jobs.waiting}
        | {"in_progress": app.jobs.running, "users": app.volunteers}
        | {f"{name}_runtime": seconds / HOUR for name, seconds in app.run_times.items()}
        for app in work.apps
    ]
    files = {**states, "tasks_by_app": {"app": apps}}
    return xml(
        "server_status", {"daemon_status": {"daemon": daemons}, "database_file_states": files}
    )


@router.get("/stats/")
async def statistics_index(visitor: Anyone) -> Response:
    paths = [await visitor.project.blobs.statistics_file(name) for name in _EXPORTED]
    return visitor.page("site/stats", sizes={p.name: p.stat().st_size for p in paths if p.exists()})


@router.api_route("/stats/{name}", methods=["GET", "HEAD"])
async def statistics_file(project: Project, name: str) -> Response:
    if name not in _EXPORTED or not (path := await project.blobs.statistics_file(name)).exists():
        raise NotFoundError("there is no such file, or it has not been written yet")
    return FileResponse(
        path, media_type="text/xml" if name == export.SUMMARY else "application/gzip"
    )
