"""A volunteer's profile, log-in, keys and data."""

from fastapi.responses import Response, StreamingResponse

from minga.accounts import volunteers
from minga.accounts.volunteers import Volunteer
from minga.actions import own_account
from minga.actions.people import change_profile
from minga.lookups import earners
from minga.lookups.own_data import own_data
from minga.web.pages.guards import Member, page_router
from minga.web.pages.visitor import Visitor
from minga.web.serving import attachment
from minga.web.site.preferences import venues_of

router = page_router("/account")


async def _proven(member: Visitor) -> Volunteer:
    origin = member.project.origin_of(member.request)
    return await own_account.prove(member.engine, member.me.email, member.text("password"), origin)


@router.get("/settings")
async def show_settings(member: Member) -> Response:
    async with member.engine.connect() as connection:
        who = await earners.one(connection, "volunteer", member.me.id)
    return member.page("account/settings", who=who, venues=venues_of(who))


@router.post("/profile")
async def save_profile(member: Member) -> Response:
    async with member.changing() as connection:
        await change_profile(connection, member.me.id, member.changes(), member.now)
    return member.go(message="Saved")


@router.post("/terms")
async def accept_terms(member: Member) -> Response:
    async with member.changing() as connection:
        await volunteers.change(connection, member.me.id, accepted_terms_at=member.now)
    return member.go(message="Thank you")


@router.post("/login")
async def change_log_in(member: Member) -> Response:
    who, password = await _proven(member), member.text("new_password") or member.text("password")
    await own_account.change_log_in(member.engine, who, member.text("email"), password)
    await member.log_in(who.id)
    return member.go(message="Saved. Your other browsers are logged out")


@router.post("/keys")
async def replace_keys(member: Member) -> Response:
    await own_account.replace_keys(member.engine, await _proven(member))
    return member.go(message="Your keys are new. Add the project again on each computer")


@router.get("/data.json")
async def export_data(member: Member) -> Response:
    pieces = own_data(member.engine, member.me.id, member.now)
    return StreamingResponse(pieces, 200, attachment("my-data.json"), "application/json")


@router.post("/erase")
async def erase(member: Member) -> Response:
    await own_account.erase(member.engine, await _proven(member), member.now)
    return member.go("", "Your account is erased. Thank you for your help")
