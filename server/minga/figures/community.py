"""How many take part, and who has earned most."""

from datetime import datetime, timedelta
from typing import Literal, get_args

from sqlalchemy import text

from minga.apps.fields import View
from minga.credit.totals import RECENT, project_flops
from minga.db.engine import Connection
from minga.figures.snapshots import Figure

Board = Literal["volunteer", "team", "host"]
Ranking = Literal["recent", "credit"]
BOARD_SIZE = 100
LARGE_TEAM = 2000
"""With more members, its leaders are in the snapshot."""


class Headcount(View):
    total: int
    new: int
    """In the last day."""
    with_credit: int
    with_recent_credit: int


class Community(View):
    volunteers: Headcount
    teams: Headcount
    hosts: Headcount
    credit: float
    flops: float


class Leaders(View):
    """Only ids, so that whoever is erased or hidden leaves the pages at once."""

    boards: dict[Board, dict[Ranking, list[int]]]
    of_large_teams: dict[int, list[int]]


_CREDIT = text("SELECT COALESCE(sum(total), 0) FROM credit_totals WHERE owner = 'volunteer'")
_OF_LARGE_TEAMS = text(f"""
    SELECT teams.id, ARRAY(
        SELECT id FROM volunteers JOIN credit_totals USING (id)
        WHERE team = teams.name AND owner = 'volunteer' ORDER BY total DESC LIMIT {BOARD_SIZE}
    ) FROM teams WHERE name IN (
        SELECT team FROM volunteers GROUP BY team HAVING count(team) > {LARGE_TEAM}
    )
""")


async def _headcount(connection: Connection, owner: Board, now: datetime) -> Headcount:
    query = text(f"""
        SELECT * FROM (
            SELECT count(*) AS total, count(*) FILTER (WHERE created_at > :since) AS new
            FROM {owner}s {"WHERE erased_at IS NULL" if owner == "volunteer" else ""}
        ) known, (
            SELECT count(*) AS with_credit,
                count(*) FILTER (WHERE {RECENT} > 1) AS with_recent_credit
            FROM credit_totals WHERE owner = '{owner}' AND total > 0
        ) earning
    """)
    row = (await connection.execute(query, {"since": now - timedelta(days=1)})).one()
    return Headcount(**row._asdict())


async def _community(connection: Connection, now: datetime) -> Community:
    return Community(
        volunteers=await _headcount(connection, "volunteer", now),
        teams=await _headcount(connection, "team", now),
        hosts=await _headcount(connection, "host", now),
        credit=(await connection.execute(_CREDIT)).scalar_one(),
        flops=await project_flops(connection, now),
    )


async def _leaders(connection: Connection, _: datetime) -> Leaders:
    leaders = Leaders(boards={}, of_large_teams={})
    for board in get_args(Board):
        for ranking, order in {"recent": RECENT, "credit": "total"}.items():
            # Twice as many, as some may not be public.
            query = text(f"""
                SELECT id FROM credit_totals WHERE owner = '{board}' AND total > 0
                ORDER BY {order} DESC, id LIMIT {2 * BOARD_SIZE}
            """)
            ids = list(await connection.scalars(query))
            leaders.boards.setdefault(board, {})[ranking] = ids  # type: ignore[index]
    leaders.of_large_teams.update((await connection.execute(_OF_LARGE_TEAMS)).all())
    return leaders


COMMUNITY = Figure("community", Community, _community)
LEADERS = Figure("leaders", Leaders, _leaders)
