"""Teams and their members."""

from sqlalchemy import func, select, text
from sqlalchemy.dialects.postgresql import insert

from minga.accounts import volunteers
from minga.db.engine import Connection
from minga.db.tables import teams
from minga.errors import MingaError

_DISBAND = text("""
    DELETE FROM teams WHERE founder_id = :id AND name IS DISTINCT FROM :team
        AND NOT EXISTS (SELECT FROM volunteers WHERE team = teams.name)
        AND NOT EXISTS (SELECT FROM credit_totals WHERE owner = 'team' AND id = teams.id)
""")
_HAND_OVER = text("""
    UPDATE teams SET founder_id = (
        SELECT id FROM volunteers JOIN credit_totals USING (id)
        WHERE team = teams.name AND owner = 'volunteer' AND total > 0 AND NOT is_blocked
        ORDER BY total DESC LIMIT 1
    ) WHERE founder_id = :id AND name IS DISTINCT FROM :team
""")


async def create(connection: Connection, name: str, **more: object) -> int | None:
    """None if the name is taken, in any letter case."""
    new = insert(teams).values(name=name, **more).on_conflict_do_nothing()
    team_id: int | None = await connection.scalar(new.returning(teams.c.id))
    return team_id


async def named(connection: Connection, name: str) -> str:
    """One of the admins' teams, as it is spelt here. It is made if need be."""
    name = volunteers.clean_name(name)
    await create(connection, name)
    is_it = func.lower(teams.c.name) == func.lower(name)
    team = (await connection.execute(select(teams).where(is_it))).one()
    if team.founder_id:
        raise MingaError(
            f"{team.name!r} is a volunteer's team, which strangers may join to get the jobs that "
            "are placed on it; choose another name"
        )
    return str(team.name)


async def move(connection: Connection, volunteer_id: int, team: str | None) -> None:
    """A founder who leaves is followed by the member with the most credit.

    An empty team that has earned nothing goes with them.
    """
    await volunteers.change(connection, volunteer_id, team=team)
    who = {"id": volunteer_id, "team": team}
    await connection.execute(_DISBAND, who)
    await connection.execute(_HAND_OVER, who)
