"""Tokens for the API. Only their digests are stored, and an account key is never one."""

import secrets
from datetime import datetime
from hashlib import sha256
from typing import Any

from sqlalchemy import delete, func, insert, or_, select

from minga.accounts.callers import Caller, Scope
from minga.db.engine import Connection
from minga.db.tables import apps, submitters, tokens, volunteers

_FIRST_ID = 1


def digest(token: str) -> str:
    return sha256(token.encode()).hexdigest()


async def issue(
    connection: Connection,
    volunteer_id: int,
    name: str,
    scope: Scope,
    expires_at: datetime | None = None,
) -> tuple[int, str]:
    """Its id, and the token itself, which cannot be shown again."""
    token = f"minga_{secrets.token_urlsafe(32)}"
    new = insert(tokens).values(
        sha256=digest(token),
        volunteer_id=volunteer_id,
        name=name,
        scope=scope,
        expires_at=expires_at,
    )
    return (await connection.execute(new.returning(tokens.c.id))).scalar_one(), token


async def caller_holding(connection: Connection, token: str) -> Caller | None:
    return await caller_by_digest(connection, digest(token))


async def caller_by_digest(connection: Connection, sha256: str) -> Caller | None:
    query = (
        select(volunteers.c.id, volunteers.c.is_admin, tokens.c.scope, submitters)
        .select_from(tokens.join(volunteers).outerjoin(submitters))
        .where(
            tokens.c.sha256 == sha256,
            ~volunteers.c.is_blocked,
            or_(tokens.c.expires_at.is_(None), tokens.c.expires_at > func.now()),
        )
    )
    row = (await connection.execute(query)).first()
    return await caller_for(connection, row, row.scope) if row else None


async def caller_for(connection: Connection, row: Any, scope: Scope) -> Caller | None:
    """The row is a volunteer's, joined to theirs in `submitters`. None if they hold no role."""
    if row.is_admin and scope == "submit":
        return Caller(row.id, scope, list(await connection.scalars(select(apps.c.id))))
    if row.is_admin:
        return Caller(row.id, scope)
    if row.app_ids is None:
        return None
    return Caller(row.id, scope, row.app_ids, row.max_jobs, row.max_storage)


async def revoke_all(connection: Connection, volunteer_id: int, *, but_first: bool = False) -> None:
    """The project's first is the one that `minga init` put in `keys/admin.token`."""
    theirs = delete(tokens).where(tokens.c.volunteer_id == volunteer_id)
    await connection.execute(theirs.where(tokens.c.id != _FIRST_ID) if but_first else theirs)
