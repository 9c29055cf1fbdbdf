"""Writes the files that statistics sites fetch, a page of rows at a time."""

import asyncio
import gzip
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Row, text

from minga.db.engine import Connection, Engine, allow_any_plan
from minga.db.locks import Lock, if_free
from minga.figures import records
from minga.figures.community import COMMUNITY
from minga.figures.work import WORK
from minga.files.blobs import BlobStore
from minga.protocol.documents import DECLARATION, document, element

SUMMARY = "tables.xml"
_PAGE = 2000


class _Dump(NamedTuple):
    root: str
    tag: str
    rows: str
    is_exported: str
    record: Callable[[Row[Any], datetime], records.Record]


def _withdrawn(kind: str, cpid_tag: str) -> _Dump:
    rows = f"SELECT * FROM withdrawals WHERE kind = '{kind}'"
    return _Dump(
        f"{kind}s_deleted", kind, rows, "true", lambda r, _: {"id": r.id, cpid_tag: r.cpid}
    )


_CONSENTING = "is_public AND exported_since IS NOT NULL"
DUMPS = {
    "user.gz": _Dump("users", "user", records.VOLUNTEERS, _CONSENTING, records.user_record),
    "team.gz": _Dump("teams", "team", records.TEAMS, "is_public", records.team_record),
    "host.gz": _Dump("hosts", "host", records.HOSTS, _CONSENTING, records.host_record),
    "user_deleted.gz": _withdrawn("user", "cpid"),
    "host_deleted.gz": _withdrawn("host", "host_cpid"),
}


@asynccontextmanager
async def _replacing(blobs: BlobStore, name: str) -> AsyncIterator[Path]:
    blobs.check_room()
    path = blobs.temporary_path()
    try:
        yield path
        await blobs.publish_statistics(name, path)
    finally:
        path.unlink(missing_ok=True)


async def export_statistics(engine: Engine, blobs: BlobStore, now: datetime) -> int:
    """Return how many records were written."""
    count = 0
    async with engine.connect() as connection, if_free(connection, Lock.EXPORT, "") as is_mine:
        if is_mine:
            for name, dump in DUMPS.items():
                async with _replacing(blobs, name) as path:
                    count += await _write(connection, dump, path, now)
            # Last, as sites take its time to mean that the rest is new.
            async with _replacing(blobs, SUMMARY) as path:
                path.write_bytes(await _summary(connection, now))
            await connection.commit()
    return count


async def _write(connection: Connection, dump: _Dump, path: Path, now: datetime) -> int:
    query = text(f"""
        SELECT *, {dump.is_exported} AS is_exported FROM ({dump.rows}) listed
        WHERE id > :after ORDER BY id LIMIT {_PAGE}
    """)

    def write(rows: Sequence[Row[Any]]) -> None:
        file.write("".join([element(dump.tag, dump.record(row, now)) for row in rows]).encode())

    after = count = 0
    with path.open("wb") as raw, gzip.GzipFile("", "wb", 5, raw) as file:
        file.write(f"{DECLARATION}<{dump.root}>\n".encode())
        # A transaction for each page, since a long one would keep dead rows from being removed.
        while page := (await connection.execute(query, {"after": after})).all():
            await connection.commit()
            await asyncio.to_thread(write, exported := [row for row in page if row.is_exported])
            after, count = page[-1].id, count + len(exported)
        file.write(f"</{dump.root}>\n".encode())
    return count


async def _summary(connection: Connection, now: datetime) -> bytes:
    await allow_any_plan(connection)
    community = (await COMMUNITY.get(connection, now)).value
    apps = [
        {
            "name": app.name,
            "results_unsent": app.jobs.waiting,
            "results_in_progress": app.jobs.running,
            "results_over": app.jobs.ended,
        }
        for app in (await WORK.get(connection, now)).value.apps
    ]
    fields = {
        "update_time": now,
        "nusers_total": community.volunteers.total,
        "nteams_total": community.teams.total,
        "nhosts_total": community.hosts.total,
        "total_credit": community.credit,
        "applications": {"application": apps},
    }
    return document("tables", fields)
