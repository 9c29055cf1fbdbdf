"""Volunteers, teams and hosts, with their credit."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Row, text

from minga.accounts.ids import id_in
from minga.db.engine import Connection
from minga.db.rows import starts_with
from minga.errors import NotFoundError
from minga.figures import records
from minga.figures.community import BOARD_SIZE, LARGE_TEAM, LEADERS, Board, Ranking
from minga.figures.snapshots import Taken

Listed = Sequence[Row[Any]]

_ROWS: dict[Board, str] = {
    "volunteer": records.VOLUNTEERS,
    "team": records.TEAMS,
    "host": records.HOSTS,
}
_MEMBERS = text("SELECT id FROM volunteers WHERE team = :team LIMIT :limit")
_MEMBER_COUNT = text("SELECT count(*) FROM volunteers WHERE team = :team")


async def _select(connection: Connection, kind: Board, rest: str, **values: object) -> Listed:
    query = text(f"SELECT * FROM ({_ROWS[kind]}) earner WHERE {rest}")
    return (await connection.execute(query, values)).all()


async def one(
    connection: Connection, kind: Board, earner_id: int, *, only_public: bool = False
) -> Row[Any]:
    for row in await _select(connection, kind, "id = :id", id=earner_id):
        if row.is_public or not only_public:
            return row
    raise NotFoundError(f"there is no such {kind}" + ", or it is not public" * only_public)


async def is_owner(connection: Connection, volunteer_id: int, host_id: int) -> bool:
    query = text("SELECT volunteer_id FROM hosts WHERE id = :id")
    return bool(await connection.scalar(query, {"id": host_id}) == volunteer_id)


async def ranked(
    connection: Connection, kind: Board, ids: Collection[int], by: Ranking = "credit"
) -> Listed:
    """The public ones."""
    rest = f"id = ANY(:ids) AND is_public ORDER BY {by} DESC, id LIMIT {BOARD_SIZE}"
    return await _select(connection, kind, rest, ids=list(ids))


async def leaders(connection: Connection, kind: Board, by: Ranking, now: datetime) -> Taken[Listed]:
    taken = await LEADERS.get(connection, now)
    return Taken(await ranked(connection, kind, taken.value.boards[kind][by], by), taken.at)


async def newest(connection: Connection, kind: Board, before: int, limit: int) -> Listed:
    rest = "id < :before ORDER BY id DESC LIMIT :limit"
    return await _select(connection, kind, rest, before=before, limit=limit)


async def hosts_of(connection: Connection, owner_id: int, before: int, limit: int) -> Listed:
    """Newest first."""
    rest = """id = ANY(ARRAY(
        SELECT id FROM hosts WHERE volunteer_id = :owner AND (volunteer_id, id) < (:owner, :before)
        ORDER BY id DESC LIMIT :limit
    )) ORDER BY id DESC"""
    return await _select(connection, "host", rest, owner=owner_id, before=before, limit=limit)


async def members_after(connection: Connection, team: str, after: int, limit: int) -> Listed:
    rest = "team = :team AND (team, id) > (:team, :after) ORDER BY id LIMIT :limit"
    return await _select(connection, "volunteer", rest, team=team, after=after, limit=limit)


async def leading_members(
    connection: Connection, team: Row[Any], now: datetime
) -> tuple[int, Listed]:
    """With how many there are in all."""
    size = (await connection.execute(_MEMBER_COUNT, {"team": team.name})).scalar_one()
    ids = size > LARGE_TEAM and (await LEADERS.get(connection, now)).value.of_large_teams.get(
        team.id
    )
    ids = ids or list(await connection.scalars(_MEMBERS, {"team": team.name, "limit": LARGE_TEAM}))
    return size, [
        row for row in await ranked(connection, "volunteer", ids) if row.team == team.name
    ]


_NAMES: dict[Board, list[tuple[str, str]]] = {
    "volunteer": [("id FROM volunteers", "lower(name)"), ("id FROM volunteers", "email")],
    "team": [("id FROM teams", "lower(name)")],
    "host": [("host_id FROM host_profiles", "lower(profile ->> 'name')")],
}


async def named(connection: Connection, kind: Board, start: str, limit: int) -> Listed:
    """Those with that id, or with a name or an address that starts so."""
    ids = " UNION ".join(
        f"(SELECT {source} WHERE {starts_with(name, 'lower(:start)')} ORDER BY {name} LIMIT :limit)"
        for source, name in _NAMES[kind]
    )
    rest = f"id = ANY(ARRAY({ids}) || CAST(:id AS integer)) ORDER BY id <> :id, credit DESC"
    return await _select(connection, kind, rest, start=start, id=id_in(start), limit=limit)


async def flagged(connection: Connection, flag: Literal["is_admin", "is_blocked"]) -> Listed:
    return await _select(connection, "volunteer", f"{flag} ORDER BY id DESC LIMIT {BOARD_SIZE}")


async def team_name(connection: Connection, team_id: int) -> str:
    query = text("SELECT name FROM teams WHERE id = CAST(:id AS bigint)")
    if not (name := await connection.scalar(query, {"id": team_id})):
        raise NotFoundError(f"there is no team {team_id}")
    return str(name)
