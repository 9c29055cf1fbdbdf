"""Brings the schema up to date."""

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection as SyncConnection

from minga.bundle import MIGRATIONS
from minga.db.engine import Engine
from minga.db.locks import Lock, acquire
from minga.errors import MingaError


def alembic_config(connection: SyncConnection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


async def migrate(engine: Engine) -> None:
    """All or nothing, and safe when several processes start at once."""
    async with engine.begin() as connection:
        await acquire(connection, Lock.MIGRATION)
        try:
            await connection.run_sync(lambda sync: command.upgrade(alembic_config(sync), "head"))
        except CommandError as error:
            raise MingaError(
                f"the database was made by a newer Minga ({error}); upgrade this one"
            ) from None
