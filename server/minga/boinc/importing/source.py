"""Reads BOINC's MariaDB or MySQL database, all as of one moment."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from minga.boinc.importing.config import Config
from minga.errors import MingaError
from minga.protocol.xmltext import free_text

Rows = Sequence[tuple[Any, ...]]

_SOCKETS = ("/run/mysqld/mysqld.sock", "/var/lib/mysql/mysql.sock")
_NO_SUCH_COLUMN_OR_TABLE = (1054, 1146)
_WORD = re.compile(rb"[A-Za-z0-9_-]{1,40}")


def words(stored: bytes | None) -> str:
    return free_text(stored) if stored else ""


def plain_word(stored: bytes | None) -> str:
    """For what goes into replies as it is."""
    return stored.decode() if stored and _WORD.fullmatch(stored) else ""


class Source:
    """Text comes as the bytes that were stored, since BOINC puts UTF-8 in tables of any charset."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def rows(self, query: str) -> Rows:
        async with self._connection.cursor() as cursor:
            await cursor.execute(query)
            found: Rows = await cursor.fetchall()
        return found

    async def value(self, query: str) -> Any:
        return (await self.rows(query))[0][0]

    async def pages(self, ids: str, size: int, *queries: str) -> AsyncIterator[list[Rows]]:
        """`ids` selects them. In each query, `{page}` is a BETWEEN for the next few.

        The next page is read meanwhile, so nothing else may be asked until the last has come.
        """

        async def read(after: int) -> tuple[int, list[Rows]] | None:
            some = f"{ids} AND id > {after} ORDER BY id LIMIT {size}"
            if (last := await self.value(f"SELECT max(id) FROM ({some}) page")) is None:
                return None
            page = f"BETWEEN {after + 1} AND {last}"
            return last, [await self.rows(query.format(page=page)) for query in queries]

        coming = asyncio.create_task(read(0))
        try:
            while found := await coming:
                coming = asyncio.create_task(read(found[0]))
                yield found[1]
        finally:
            await asyncio.gather(coming, return_exceptions=True)


def address_of(config: Config, url: str | None) -> dict[str, Any]:
    if url:
        if (parts := urlsplit(url)).scheme not in ("mysql", "mariadb") or not parts.path[1:]:
            raise MingaError("write --boinc-database as mysql://USER:PASSWORD@HOST/NAME")
        user, password, name = (
            unquote(each or "") for each in (parts.username, parts.password, parts.path[1:])
        )
    else:
        parts = urlsplit(f"//{config.options.text('db_host')}")
        user, password = config.options.text("db_user"), config.options.text("db_passwd")
        name = config.needed("db_name")
    try:
        port = parts.port
    except ValueError:
        # Its message would show a part of the password.
        fix = (
            "in --boinc-database, write a password's / ? # as %2F %3F %23"
            if url
            else "check db_host in config.xml"
        )
        raise MingaError(
            f"the port of BOINC's database is not a number up to 65535; {fix}"
        ) from None
    sockets = parse_qs(parts.query).get("socket", [])
    if parts.hostname in (None, "localhost") and not port:
        usual = (os.environ.get("MYSQL_UNIX_PORT"), *_SOCKETS)
        sockets += [path for path in usual if path and Path(path).exists()]
    return {
        "host": parts.hostname or "localhost",
        "port": port or 3306,
        "unix_socket": next(iter(sockets), None),
        "user": user or None,
        "password": password,
        "database": name,
    }


@asynccontextmanager
async def open_source(config: Config, url: str | None) -> AsyncIterator[Source]:
    try:
        import asyncmy
    except ImportError:
        raise MingaError(
            "reading BOINC's database takes the optional extra: in Minga's folder, run "
            "pip install -c constraints.txt -e '.[import]'"
        ) from None
    try:
        async with await asyncmy.connect(**address_of(config, url)) as connection:
            source = Source(connection)
            await source.rows("SET character_set_results = binary, wait_timeout = 604800")
            await source.rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            await source.rows("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
            yield source
    except asyncmy.errors.MySQLError as error:
        fix = "check db_host and the like in config.xml, or give --boinc-database"
        fix = "check --boinc-database" if url else fix
        if error.args[0] in _NO_SUCH_COLUMN_OR_TABLE:
            fix = "it must be as BOINC's server 1.0 or later leaves it, so run its upgrade first"
        raise MingaError(f"cannot read BOINC's database ({error.args[-1]}); {fix}") from None
