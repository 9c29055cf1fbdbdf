"""The database's record of files. It holds the small ones itself, which spares each two syncs."""

from collections.abc import Collection
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.locks import Lock, share
from minga.db.rows import Rows
from minga.errors import MingaError
from minga.files.blobs import Arrival, Blob, BlobStore

UNCLAIMED_FOR = timedelta(days=1)
"""How long a file that was sent for a job or an app waits for it."""

_BLOBS = Rows("blob", "sha256 text, md5 text, size bigint, content bytea")
_RECORD = text(f"""
    INSERT INTO files ({_BLOBS.columns}) SELECT * FROM {_BLOBS} ON CONFLICT (sha256) DO NOTHING
""")
# The lock keeps them from being deleted before the caller has referred to them.
_FIND = text("SELECT id, sha256, md5, size FROM files WHERE sha256 = ANY(:digests) FOR KEY SHARE")
_CONTENT = text("SELECT content FROM files WHERE sha256 = :sha256")
_LOOSEN = text("""
    INSERT INTO loose_files SELECT unnest(CAST(:ids AS bigint[])), :due_at
    ON CONFLICT (file_id) DO UPDATE SET due_at = excluded.due_at
""")


async def record(connection: Connection, blobs: BlobStore, arrivals: Collection[Arrival]) -> None:
    """The files are durable once the transaction commits."""
    await share(connection, Lock.FILES)
    await blobs.keep(arrivals)
    rows = {blob: held if isinstance(held, bytes) else None for blob, held in arrivals}
    await connection.execute(_RECORD, _BLOBS.bind((*blob, rows[blob]) for blob in sorted(rows)))


async def find(connection: Connection, digests: Collection[str]) -> dict[str, tuple[int, Blob]]:
    rows = await connection.execute(_FIND, {"digests": list(digests)})
    return {sha256: (file_id, Blob(sha256, md5, size)) for file_id, sha256, md5, size in rows}


async def require(connection: Connection, digests: set[str]) -> dict[str, tuple[int, Blob]]:
    found = await find(connection, digests)
    if missing := digests - found.keys():
        raise MingaError(f"the server has no file with SHA-256 {min(missing)}; upload it first")
    return found


async def hold(connection: Connection, digests: Collection[str], now: datetime) -> Collection[str]:
    """Return those that are here, and keep them for a job or an app that is on its way."""
    found = await find(connection, digests)
    await loosen(connection, [file_id for file_id, _ in found.values()], now + UNCLAIMED_FOR)
    return found.keys()


async def loosen(connection: Connection, file_ids: Collection[int], due_at: datetime) -> None:
    """Have the files deleted at that time, if nothing refers to them then."""
    if file_ids:
        await connection.execute(_LOOSEN, {"ids": sorted(set(file_ids)), "due_at": due_at})


async def locate(connection: Connection, blobs: BlobStore, sha256: str) -> Path | bytes | None:
    row = (await connection.execute(_CONTENT, {"sha256": sha256})).first()
    return blobs.place_of(sha256, row.content) if row else None
