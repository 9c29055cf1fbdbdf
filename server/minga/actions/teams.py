"""Founding, joining and running a team."""

from typing import Any

from pydantic import Field
from sqlalchemy import Row, func, select, update

from minga.accounts import teams
from minga.accounts.volunteers import clean_name
from minga.actions.changes import Changes, changed_settings
from minga.actions.people import Country, WebAddress, find_volunteer
from minga.apps.fields import Strict
from minga.db import tables
from minga.db.engine import Connection
from minga.db.states import CreditOwner
from minga.errors import ForbiddenError, MingaError, NotFoundError


class _Settings(Strict):
    description: str = Field("", max_length=2000)
    url: WebAddress = ""
    country: Country = ""
    is_open: bool = True


class _AdminSettings(_Settings):
    is_hidden: bool = False


async def _find(connection: Connection, team: int | str) -> Row[Any]:
    columns = tables.teams.c
    is_it = (
        columns.id == team if isinstance(team, int) else func.lower(columns.name) == team.lower()
    )
    query = select(tables.teams).where(is_it).with_for_update(key_share=True)
    if found := (await connection.execute(query)).first():
        return found
    raise NotFoundError("there is no such team")


async def found_team(connection: Connection, founder_id: int, name: str, details: Changes) -> int:
    name, settings = clean_name(name), changed_settings(_Settings, {}, details).model_dump()
    founder, totals = await find_volunteer(connection, str(founder_id)), tables.credit_totals.c
    earned = select(totals.total).where(totals.owner == CreditOwner.VOLUNTEER)
    if not await connection.scalar(earned.where(totals.id == founder_id)):
        raise ForbiddenError("you can found a team once you have earned credit")
    if founder.team:
        raise MingaError("leave your team first")
    if not (team_id := await teams.create(connection, name, founder_id=founder_id, **settings)):
        raise MingaError(f"there is a team {name!r} already; join it, or choose another name")
    await teams.move(connection, founder_id, name)
    return team_id


async def join_team(connection: Connection, volunteer_id: int, team: int | str) -> None:
    """By its id or its name. 0 leaves."""
    volunteer = await find_volunteer(connection, str(volunteer_id))
    found = await _find(connection, team) if team else None
    if found and found.name != volunteer.team and (found.is_hidden or not found.is_open):
        raise ForbiddenError("that team takes no new members")
    await teams.move(connection, volunteer_id, found.name if found else None)


async def change_team(
    connection: Connection, team_id: int, changes: Changes, by: int, *, is_admin: bool
) -> None:
    team, model = await _find(connection, team_id), _AdminSettings if is_admin else _Settings
    if not is_admin and team.founder_id != by:
        raise ForbiddenError("only a team's founder may change it")
    current = {key: getattr(team, key) for key in model.model_fields}
    values = changed_settings(model, current, changes).model_dump()
    await connection.execute(
        update(tables.teams).where(tables.teams.c.id == team_id).values(values)
    )
