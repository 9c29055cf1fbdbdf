"""Connections to a project's database."""

from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

import asyncpg
import orjson
from sqlalchemy import URL, exc, make_url
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from minga.db.cluster import ROLE, Cluster, socket_folder
from minga.db.keepalive import SERVER_SETTINGS, ImpatientConnection, WatchedConnection
from minga.errors import MingaError, UnavailableError
from minga.project_folder import ProjectFolder

type Connection = AsyncConnection
type Engine = AsyncEngine

_EVERY_CONNECTION = {
    "application_name": "minga",
    "jit": "off",
    # A plan for the average batch would sort a whole large one for each page of it.
    "plan_cache_mode": "force_custom_plan",
    # Every cursor is read to its end.
    "cursor_tuple_fraction": "1",
}
# A prepared statement keeps the plan that it got while the tables were empty. The hot statements
# only ever look rows up by key, so leave the planner nothing else to choose.
_LOOKUPS_ONLY = {
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_material": "off",
    "enable_memoize": "off",
    "enable_sort": "off",
    # A frozen process must not hold up the others for long.
    "lock_timeout": "5s",
    "idle_in_transaction_session_timeout": "2min",
}
DATABASE_ERRORS = (
    exc.DBAPIError,
    exc.TimeoutError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    OSError,
)
_OUTAGE_STATES = ("08", "28", "3D", "53", "57")
"""SQLSTATE classes: connection, log-in, no such database, out of resources, shutting down."""


def private_cluster(folder: ProjectFolder) -> Cluster | None:
    settings = folder.settings
    return None if settings.database_url else Cluster(folder.database, settings.postgres_bin)


@contextmanager
def database_running(folder: ProjectFolder) -> Iterator[None]:
    """Keep the private cluster up, if the project has one."""
    if cluster := private_cluster(folder):
        with cluster.running():
            yield
    else:
        yield


def _connection_arguments(folder: ProjectFolder) -> dict[str, Any]:
    if not (secret := folder.settings.database_url):
        host = socket_folder(folder.database)
        return {"host": host, "port": 5432, "user": ROLE, "database": "postgres"}
    try:
        url = make_url(secret.get_secret_value())
    except exc.ArgumentError, ValueError:
        url = URL.create("unreadable")
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise MingaError("database_url must look like postgresql://user:password@host/database")
    # asyncpg reads libpq's options, such as sslmode, only from a URL of its own.
    return {"dsn": url.set(drivername="postgresql").render_as_string(hide_password=False)}


@asynccontextmanager
async def open_engine(
    folder: ProjectFolder, *, lookups_only: bool = False
) -> AsyncIterator[Engine]:
    arguments = _connection_arguments(folder)
    arguments["connection_class"] = ImpatientConnection if lookups_only else WatchedConnection
    session = _EVERY_CONNECTION | SERVER_SETTINGS | (_LOOKUPS_ONLY if lookups_only else {})

    engine = create_async_engine(
        "postgresql+asyncpg://",
        async_creator=partial(asyncpg.connect, **arguments, server_settings=session, timeout=10),
        # The connection used last has the warmest caches.
        pool_use_lifo=True,
        # Group commit tries again by itself, which costs the hot path nothing.
        pool_pre_ping=not lookups_only,
        hide_parameters=True,
        json_serializer=lambda value: orjson.dumps(value).decode(),
        json_deserializer=orjson.loads,
    )
    try:
        yield engine
    finally:
        await engine.dispose()


COPY_NULL = "\x01"


async def copy_rows(
    connection: Connection, table: str, columns: Sequence[str], rows: Iterable[str]
) -> None:
    """COPY, in a transaction that has begun. It raises asyncpg's own errors.

    Each row is its values with tabs between them. No value holds a control character.
    """
    source = memoryview("\n".join(rows).replace("\\", "\\\\").encode())
    driver = await driver_of(connection)
    await driver.copy_to_table(table, source=source, columns=columns, null=COPY_NULL)


async def copy_records(
    connection: Connection, table: str, columns: str, records: Collection[Sequence[object]]
) -> None:
    """Like `copy_rows`, for values of any kind. Blanks part the columns' names."""
    if records:
        driver = await driver_of(connection)
        await driver.copy_records_to_table(table, records=records, columns=columns.split())


async def driver_of(connection: Connection) -> Any:
    return (await connection.get_raw_connection()).driver_connection


async def allow_any_plan(connection: Connection) -> None:
    """For the rest of a transaction that reads whole tables, on a connection made for lookups."""
    lifted = [f"set_config('{name}', 'on', true)" for name in _LOOKUPS_ONLY if "enable" in name]
    lifted.append("set_config('plan_cache_mode', 'force_custom_plan', true)")
    await connection.exec_driver_sql(f"SELECT {', '.join(lifted)}")


def is_outage(error: BaseException) -> bool:
    """Whether the fault lies with the database, disk or storage, not with one call or row."""
    if is_dead_connection(error) or isinstance(error, UnavailableError):
        return True
    if isinstance(error, asyncpg.InterfaceError):
        # SQLAlchemy does not wrap this when the database dies while a connection is being set up.
        return "connection is closed" in str(error)
    if isinstance(error, exc.DBAPIError):
        error = error.orig or error
    return isinstance(error, OSError | exc.TimeoutError) or str(
        getattr(error, "sqlstate", "")
    ).startswith(_OUTAGE_STATES)


def is_dead_connection(error: BaseException) -> bool:
    """The pool then drops all of its old connections, so a second try may work."""
    return isinstance(error, exc.DBAPIError) and error.connection_invalidated


def is_contention(error: BaseException) -> bool:
    """A deadlock or a lock that was not granted in time, which is no fault of the row."""
    return getattr(getattr(error, "orig", None), "sqlstate", None) in ("40P01", "55P03")


def brief(error: BaseException) -> str:
    """The cause on one line, without the statement that met it."""
    cause = error.orig if isinstance(error, exc.DBAPIError) and error.orig else error
    return str(cause).partition("\n")[0][:300] or type(cause).__name__
