"""The public figures on a project's front page."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import func, select

from minga.actions.status import status
from minga.db.engine import Connection
from minga.db.states import CreditOwner
from minga.db.tables import apps, credit_totals, hosts, volunteers
from minga.jobs.views import JobCounts


@dataclass(frozen=True)
class Overview:
    jobs: JobCounts
    apps: list[str]
    volunteers: int
    hosts: int
    credit: float


async def overview(connection: Connection) -> Overview:
    totals = select(
        select(func.count()).select_from(volunteers).scalar_subquery(),
        select(func.count()).select_from(hosts).scalar_subquery(),
        select(func.coalesce(func.sum(credit_totals.c.total), 0.0))
        .where(credit_totals.c.owner == CreditOwner.APP)
        .scalar_subquery(),
    )
    return Overview(
        (await status(connection, None, None, datetime.now(UTC))).jobs,
        list(await connection.scalars(select(apps.c.name).order_by(apps.c.name))),
        *(await connection.execute(totals)).one(),
    )
