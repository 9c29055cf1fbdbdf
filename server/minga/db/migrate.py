"""Brings the schema up to date."""

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Connection as SyncConnection
from sqlalchemy.exc import DBAPIError

from minga.bundle import MIGRATIONS
from minga.db.engine import Connection, Engine, brief, is_outage
from minga.db.locks import Lock, acquire
from minga.errors import MingaError


def alembic_config(connection: SyncConnection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


async def migrate(engine: Engine) -> None:
    """All or nothing, and safe when several processes start at once."""
    async with engine.begin() as connection:
        await migrate_within(connection)


async def migrate_within(connection: Connection, revision: str = "head") -> None:
    await acquire(connection, Lock.MIGRATION)
    try:
        await connection.run_sync(lambda sync: command.upgrade(alembic_config(sync), revision))
    except CommandError as error:
        raise MingaError(
            f"the database was made by a newer Minga ({error}); upgrade this one"
        ) from None
    except DBAPIError as error:
        if is_outage(error):
            raise
        raise MingaError(
            f"a migration failed ({brief(error)}), and the database is as it was"
        ) from None


def newest_revision() -> str | None:
    return ScriptDirectory(str(MIGRATIONS)).get_current_head()
