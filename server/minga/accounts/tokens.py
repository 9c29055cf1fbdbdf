"""Tokens for the API. Only their digests are stored, and an account key is never one."""

import secrets
from hashlib import sha256

from sqlalchemy import insert, select

from minga.db.engine import Connection
from minga.db.tables import tokens, volunteers


def _digest(token: str) -> str:
    return sha256(token.encode()).hexdigest()


async def issue(connection: Connection, volunteer_id: int) -> str:
    token = f"minga_{secrets.token_urlsafe(32)}"
    await connection.execute(
        insert(tokens).values(sha256=_digest(token), volunteer_id=volunteer_id)
    )
    return token


async def admin_holding(connection: Connection, token: str) -> int | None:
    admin_id: int | None = await connection.scalar(
        select(volunteers.c.id)
        .select_from(tokens.join(volunteers))
        .where(tokens.c.sha256 == _digest(token), volunteers.c.is_admin)
    )
    return admin_id
