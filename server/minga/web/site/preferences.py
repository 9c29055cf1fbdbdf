"""A volunteer's preferences, by venue."""

from typing import Any

from fastapi.responses import Response

from minga.accounts.computing import Computing, read_computing
from minga.accounts.preferences import Venue, preferences_at, read_preferences
from minga.actions import preferences
from minga.errors import MingaError
from minga.lookups import earners
from minga.lookups.apps import list_apps
from minga.protocol.resources import LABELS, Resource
from minga.web.pages.guards import Member, page_router

_SAVED = "Saved. Each computer hears of it at its next call, or when you choose Update in BOINC"

router = page_router("/account")


def venues_of(who: Any) -> dict[str, str]:
    """Each with its label."""
    own = (*read_preferences(who.preferences), *read_computing(who.computing).venues)
    return {name: name.capitalize() or "Default" for name in ("", "home", "school", "work", *own)}


@router.get("/preferences")
async def project_preferences(member: Member, venue: Venue = "") -> Response:
    async with member.engine.connect() as connection:
        who = await earners.one(connection, "volunteer", member.me.id)
        apps = [app.name for app in await list_apps(connection)]
    return member.page(
        "account/preferences",
        {"venue": venue, "venues": venues_of(who), "apps": apps, "resources": LABELS},
        is_own=venue in read_preferences(who.preferences),
        values=preferences_at(who.preferences, venue),
    )


@router.post("/preferences")
async def change_preferences(member: Member, venue: Venue = "") -> Response:
    changes = member.changes()
    changes.pop("use", None)
    changes["never_use"] = sorted(set(Resource) - set(member.texts("use")))
    async with member.changing() as connection:
        apps, chosen = [app.name for app in await list_apps(connection)], member.texts("apps")
        if apps and not chosen:
            raise MingaError("choose at least one app; to stop work, choose No new tasks in BOINC")
        # With none left out, apps that are added later run too.
        changes["apps"] = [] if set(chosen) == set(apps) else chosen
        await preferences.steer_preferences(connection, str(member.me.id), venue, changes)
    return member.go(message=_SAVED)


@router.post("/preferences/drop")
async def drop_preferences(member: Member, venue: Venue = "") -> Response:
    async with member.changing() as connection:
        await preferences.drop_preferences(connection, member.me.id, venue)
    return member.go(message=_SAVED)


@router.get("/computing")
async def computing_preferences(member: Member, venue: Venue = "") -> Response:
    async with member.engine.connect() as connection:
        who = await earners.one(connection, "volunteer", member.me.id)
    own = read_computing(who.computing).venues
    return member.page(
        "account/computing",
        {"venue": venue, "venues": venues_of(who), "is_own": venue in own},
        values=own.get(venue) or own.get("") or Computing(),
    )


@router.post("/computing")
async def change_computing(member: Member, venue: Venue = "") -> Response:
    async with member.changing() as connection:
        await preferences.change_computing(
            connection, member.me.id, venue, member.changes(), member.now
        )
    return member.go(message=_SAVED)


@router.post("/computing/drop")
async def drop_computing(member: Member, venue: Venue = "") -> Response:
    async with member.changing() as connection:
        await preferences.change_computing(connection, member.me.id, venue, None, member.now)
    return member.go(message=_SAVED)
