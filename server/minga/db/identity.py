"""The secret that every process of a project shares."""

import secrets
from dataclasses import dataclass

from sqlalchemy import insert, select

from minga.db.engine import Connection, Engine
from minga.db.tables import project
from minga.errors import MingaError


@dataclass(frozen=True)
class Identity:
    secret: bytes
    is_imported: bool = False
    has_lookalikes: bool = False
    """Some imported tasks have names that could be Minga's."""


async def find_identity(connection: Connection) -> Identity | None:
    row = (await connection.execute(select(project))).first()
    if not row:
        return None
    return Identity(bytes.fromhex(row.secret), bool(row.imported_at), row.has_lookalikes)


async def load_identity(engine: Engine) -> Identity:
    async with engine.connect() as connection:
        if identity := await find_identity(connection):
            return identity
    raise MingaError("the database holds no project; check database_url, or run `minga init`")


async def create_identity(connection: Connection, code_sign_key: str) -> None:
    await connection.execute(
        insert(project).values(
            is_the_one=True, secret=secrets.token_hex(32), code_sign_key=code_sign_key
        )
    )
