"""Finds a volunteer, and changes what an admin or they themselves may change."""

import re
from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, Field
from sqlalchemy import Row, select

from minga.accounts import password_links, sessions, teams, volunteers
from minga.accounts.consent import set_exported
from minga.accounts.credentials import holds_role
from minga.accounts.ids import id_in
from minga.accounts.preferences import Venue
from minga.actions.changes import Changes, changed_settings
from minga.apps.fields import Strict, Weight
from minga.db import tables
from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.errors import MingaError, NotFoundError

Country = Annotated[str, Field(max_length=60, pattern=r"^[^\x00-\x1f]*$")]


def _web_address(url: str) -> str:
    scheme, _, rest = url.strip().partition("://") if "://" in url else ("https", "", url.strip())
    url = url.strip() and f"{scheme.lower()}://{rest}"
    if url and not (re.fullmatch(r"https?://[^\s/]+\.\S+", url) and url.isprintable()):
        raise ValueError("it must be a web address, like https://example.org/")
    return url


WebAddress = Annotated[str, Field(max_length=200), AfterValidator(_web_address)]


class _VolunteerSettings(Strict):
    weight: Weight = 1
    team: str | None = None
    blocked: bool = False


class _Profile(Strict):
    name: Annotated[str, AfterValidator(volunteers.clean_name)] = Field("", validate_default=True)
    country: Country = ""
    url: WebAddress = ""
    venue: Venue = ""
    shows_hosts: bool = False
    allows_export: bool = False


async def find_volunteer(connection: Connection, who: str) -> Row[Any]:
    columns = tables.volunteers.c
    number = id_in(who)
    named = columns.id == number if number else columns.email == who.strip().lower()
    query = select(tables.volunteers).where(named).with_for_update(key_share=True)
    if row := (await connection.execute(query)).first():
        return row
    raise NotFoundError(f"no volunteer has the id or email address {who!r}")


async def steer_volunteer(
    connection: Connection, who: str, changes: Changes, now: datetime
) -> Changes:
    """A team that does not exist is made, closed to others."""
    volunteer = await find_volunteer(connection, who)
    current = {"weight": volunteer.weight, "team": volunteer.team, "blocked": volunteer.is_blocked}
    settings = changed_settings(_VolunteerSettings, current, changes)
    if (team := settings.team or None) and team != volunteer.team:
        team = await teams.named(connection, team)
    await teams.move(connection, volunteer.id, team)
    if settings.blocked and not volunteer.is_blocked:
        if await holds_role(connection, volunteer.id):
            raise MingaError(f"{volunteer.email} is an admin or a submitter; take that away first")
        await sessions.end_all(connection, volunteer.id)
        await set_exported(connection, volunteer.id, now, is_exported=False)
    await volunteers.change(
        connection, volunteer.id, weight=settings.weight, is_blocked=settings.blocked
    )
    await announce_change(connection)
    return settings.model_dump() | {"team": team}


async def change_profile(
    connection: Connection, volunteer_id: int, changes: Changes, now: datetime
) -> None:
    old = (await find_volunteer(connection, str(volunteer_id)))._asdict()
    current = {key: old.get(key) for key in _Profile.model_fields}
    current["allows_export"] = bool(old["exported_since"])
    profile = changed_settings(_Profile, current, changes).model_dump()
    if profile["name"] != old["name"] and not old["is_admin"]:
        volunteers.refuse_reserved(profile["name"])
    await set_exported(connection, volunteer_id, now, is_exported=profile.pop("allows_export"))
    await volunteers.change(connection, volunteer_id, **profile)


async def password_link(
    connection: Connection, who: str, project_url: str, secret: bytes, now: datetime
) -> str:
    """For an admin to pass on."""
    if not (
        found := await volunteers.by_id(connection, (await find_volunteer(connection, who)).id)
    ):
        raise NotFoundError("that account has been erased")
    until = now + password_links.FROM_AN_ADMIN
    return password_links.link_for(project_url, secret, volunteers.unless_blocked(found), until)
