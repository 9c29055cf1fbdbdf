"""Total and recent credit, for hosts, volunteers, teams, apps and versions."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from sqlalchemy import text

from minga.credit.averages import HALF_LIFE, Credit
from minga.credit.claims import CREDIT_PER_FLOP
from minga.db.engine import Connection
from minga.db.rows import Rows
from minga.db.states import CreditOwner
from minga.units import DAY

COUNTS_FOR = timedelta(days=30)

Owner = tuple[CreditOwner, int]

_OWNERS = Rows("wanted", "owner credit_owner, id integer")
_LOAD = text(f"""
    SELECT wanted.*, found.* FROM {_OWNERS}, LATERAL (
        SELECT total, recent, updated_at FROM credit_totals
        WHERE owner = wanted.owner AND id = wanted.id LIMIT 1
    ) found
""")
_TOTALS = Rows(
    "credit", "owner credit_owner, id integer, total float8, recent float8, updated_at timestamptz"
)
_SAVE = text(f"""
    INSERT INTO credit_totals ({_TOTALS.columns}) SELECT * FROM {_TOTALS}
    ON CONFLICT (owner, id) DO UPDATE SET
        total = excluded.total, recent = excluded.recent, updated_at = excluded.updated_at
""")
_RECENT_CLAIMS = text("""
    SELECT COALESCE(sum(recent), 0) FROM credit_totals
    WHERE owner = 'version' AND updated_at > :since
""")
RECENT = f"""recent * power(
    0.5, least(200, greatest(0, date_part('epoch', now() - updated_at)) / {HALF_LIFE})
)"""
"""`Credit.recent_at` the present, for sorting and summing in SQL."""


def with_credit(owner: str, owner_id: str, alias: str = "earned") -> str:
    """A join that adds the columns `credit` and `recent`, which are 0 until some is earned."""
    return f"""CROSS JOIN LATERAL (
        SELECT COALESCE(max(total), 0) AS credit, COALESCE(max({RECENT}), 0) AS recent
        FROM credit_totals WHERE owner = '{owner}' AND id = {owner_id}
    ) {alias}"""


class Earnings:
    """What one transaction adds to the totals. It must hold the credit lock."""

    def __init__(self) -> None:
        self._earned: dict[Owner, list[float]] = {}

    def add(self, owners: Iterable[Owner], credit: float, seconds_taken: float) -> None:
        for owner in owners:
            self._earned.setdefault(owner, [0.0, seconds_taken])[0] += credit

    async def save(self, connection: Connection, now: datetime) -> None:
        if not self._earned:
            return
        rows = await connection.execute(_LOAD, _OWNERS.bind(self._earned))
        before = {(row[0], row[1]): Credit(*row[2:]) for row in rows.all()}
        after = (
            (*owner, *(old.add(credit, now) if old else Credit.first(credit, seconds, now)))
            for owner, (credit, seconds) in self._earned.items()
            for old in [before.get(owner)]
        )
        await connection.execute(_SAVE, _TOTALS.bind(after))


async def project_flops(connection: Connection, now: datetime) -> float:
    credit_a_day = await connection.execute(_RECENT_CLAIMS, {"since": now - COUNTS_FOR})
    return float(credit_a_day.scalar_one()) / CREDIT_PER_FLOP / DAY
