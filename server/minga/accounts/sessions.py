"""Browsers that are logged in. Only the digests of their cookies are stored."""

import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import delete, insert, select

from minga.accounts.callers import Caller
from minga.accounts.tokens import caller_for, digest
from minga.db.engine import Connection
from minga.db.tables import sessions, submitters, volunteers

LASTS = timedelta(days=14)


@dataclass(frozen=True)
class Viewer:
    id: int
    name: str
    email: str
    caller: Caller | None
    """What they may do in the console."""
    has_role: bool

    @property
    def is_admin(self) -> bool:
        return bool(self.caller and self.caller.is_admin)


async def begin(connection: Connection, volunteer_id: int, now: datetime) -> str:
    cookie = secrets.token_urlsafe(32)
    values = {"sha256": digest(cookie), "volunteer_id": volunteer_id, "expires_at": now + LASTS}
    await connection.execute(insert(sessions).values(values))
    return cookie


async def viewer_with(connection: Connection, cookie: str, now: datetime) -> Viewer | None:
    own = (volunteers.c[name] for name in ("id", "name", "email", "is_admin", "is_confirmed"))
    query = (
        select(*own, submitters)
        .select_from(sessions.join(volunteers).outerjoin(submitters))
        .where(sessions.c.sha256 == digest(cookie), sessions.c.expires_at > now)
        .where(~volunteers.c.is_blocked)
    )
    if not (row := (await connection.execute(query)).first()):
        return None
    role = await caller_for(connection, row, "admin" if row.is_admin else "submit")
    # Anyone can sign up under a scientist's address, and wait for it to be given a role.
    return Viewer(row.id, row.name, row.email, role if row.is_confirmed else None, bool(role))


async def end(connection: Connection, cookie: str) -> None:
    await connection.execute(delete(sessions).where(sessions.c.sha256 == digest(cookie)))


async def end_all(connection: Connection, volunteer_id: int) -> None:
    await connection.execute(delete(sessions).where(sessions.c.volunteer_id == volunteer_id))
