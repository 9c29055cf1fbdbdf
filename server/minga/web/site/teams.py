"""Finding, joining, founding and running teams."""

from fastapi.responses import Response

from minga.actions import audit, teams
from minga.figures.history import credit_over_time
from minga.lookups import earners
from minga.web.pages.guards import NEWEST, Anyone, Before, Member, page_router
from minga.web.pages.rendering import PAGE_SIZE
from minga.web.parameters import AnyName, Id

router = page_router("/teams")


@router.get("")
async def list_teams(visitor: Anyone, q: AnyName = "", before: Before = NEWEST) -> Response:
    async with visitor.engine.connect() as connection:
        if q := q.strip():
            found = await earners.named(connection, "team", q, PAGE_SIZE)
        else:
            found = await earners.newest(connection, "team", before, PAGE_SIZE)
        who = visitor.viewer and await earners.one(connection, "volunteer", visitor.me.id)
    return visitor.page("site/teams", teams=found, q=q, who=who)


@router.get("/{team_id}")
async def show_team(visitor: Anyone, team_id: Id) -> Response:
    async with visitor.engine.connect() as connection:
        who = visitor.viewer and await earners.one(connection, "volunteer", visitor.me.id)
        is_insider = who and (who.team_id == team_id or visitor.me.is_admin)
        team = await earners.one(connection, "team", team_id, only_public=not is_insider)
        size, members = await earners.leading_members(connection, team, visitor.now)
        history = await credit_over_time(connection, "team", team, visitor.now)
    return visitor.page(
        "site/team", team=team, who=who, size=size, members=members, history=history
    )


@router.post("")
async def found_team(member: Member) -> Response:
    details = member.fields()
    async with member.changing() as connection:
        team_id = await teams.found_team(
            connection, member.me.id, details.pop("name", "") or "", details
        )
    return member.go(f"teams/{team_id}", "You have founded the team")


@router.post("/leave")
async def leave_team(member: Member) -> Response:
    async with member.changing() as connection:
        await teams.join_team(connection, member.me.id, 0)
    return member.go("teams", "You have left the team")


@router.post("/{team_id}/join")
async def join_team(member: Member, team_id: Id) -> Response:
    async with member.changing() as connection:
        await teams.join_team(connection, member.me.id, team_id)
    return member.go(message="You have joined. The team gets the credit that you earn from now on")


@router.post("/{team_id}")
async def change_team(member: Member, team_id: Id) -> Response:
    changes, me = member.changes(), member.me
    async with member.changing() as connection:
        await teams.change_team(connection, team_id, changes, me.id, is_admin=me.is_admin)
        if me.is_admin:
            return await member.logged(connection, audit.changed(f"team {team_id}", changes))
    return member.go(message="Saved")
