"""Codes that let people sign up where not everyone may."""

import secrets
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, delete, insert, select, update

from minga.db.engine import Connection
from minga.db.tables import invites


async def create(connection: Connection, note: str, uses: int) -> None:
    code = secrets.token_hex(8)
    await connection.execute(insert(invites).values(code=code, note=note, uses_left=uses))


async def use(connection: Connection, code: str) -> bool:
    is_good = invites.c.code == code.strip().lower(), invites.c.uses_left > 0
    spend = update(invites).where(*is_good).values(uses_left=invites.c.uses_left - 1)
    return bool((await connection.execute(spend)).rowcount)


async def withdraw(connection: Connection, invite_id: int) -> None:
    await connection.execute(delete(invites).where(invites.c.id == invite_id))


async def in_force(connection: Connection) -> Sequence[Row[Any]]:
    query = select(invites).where(invites.c.uses_left > 0).order_by(invites.c.id.desc())
    return (await connection.execute(query.limit(200))).all()
