"""The log of who changed what."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, insert, select

from minga.actions.changes import Changes
from minga.db.engine import Connection
from minga.db.tables import audit, volunteers
from minga.units import show_setting


def listed(changes: Changes) -> str:
    return ", ".join(f"{key} = {show_setting(value) or '(none)'}" for key, value in changes.items())


def changed(subject: str, changes: Changes) -> str:
    return f"Changed {subject}: {listed(changes)}" if changes else f"Left {subject} as it was"


async def record(connection: Connection, who: int, what: str, page: str | None) -> None:
    what = what[:1000].replace("\0", "")
    await connection.execute(insert(audit).values(volunteer_id=who, what=what, page=page))


async def entries(connection: Connection, before: int, limit: int) -> Sequence[Row[Any]]:
    query = select(audit, volunteers.c.email).join(volunteers).where(audit.c.id < before)
    return (await connection.execute(query.order_by(audit.c.id.desc()).limit(limit))).all()
