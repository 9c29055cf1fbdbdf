"""The database's record of files. It holds the small ones itself, which spares each two syncs."""

from collections.abc import Collection
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from sqlalchemy import Row, text

from minga.db.engine import Connection
from minga.db.locks import Lock, share
from minga.db.rows import Rows
from minga.errors import MingaError, UnavailableError
from minga.files.blobs import Arrival, Blob, BlobStore

UNCLAIMED_FOR = timedelta(days=1)
"""How long a file that was sent for a job or an app waits for it."""

Found = dict[str, tuple[int, Blob]]
"""Files and their ids, by SHA-256."""

_BLOBS = Rows("blob", "sha256 text, md5 text, size bigint, content bytea")
_RECORD = text(f"""
    INSERT INTO files ({_BLOBS.columns}) SELECT * FROM {_BLOBS} ON CONFLICT (sha256) DO NOTHING
""")
# The lock keeps them from being deleted before the caller has referred to them.
_FIND = text("""
    SELECT id, sha256, md5, size FROM files WHERE sha256 = ANY(:digests) AND (
        CAST(:sender AS integer) IS NULL
        OR EXISTS (SELECT FROM file_senders WHERE file_id = id AND volunteer_id = :sender)
    ) FOR KEY SHARE
""")
_REMOTE = Rows("blob", "sha256 text, md5 text, size bigint, url text")
_RECORD_REMOTE = text(f"""
    INSERT INTO files ({_REMOTE.columns}) SELECT * FROM {_REMOTE} ON CONFLICT (sha256) DO NOTHING
""")
_DOOM = text(
    "INSERT INTO doomed_blobs SELECT unnest(CAST(:digests AS text[])) ON CONFLICT DO NOTHING"
)
_IS_BEING_REMOVED = text(
    "SELECT true FROM doomed_blobs WHERE sha256 = ANY(:digests) AND tried_at IS NOT NULL"
)
_CONTENT = text("SELECT content FROM files WHERE sha256 = :sha256")
_LOOSEN = text("""
    INSERT INTO loose_files SELECT unnest(CAST(:ids AS bigint[])), :due_at
    ON CONFLICT (file_id) DO UPDATE SET due_at = greatest(loose_files.due_at, excluded.due_at)
""")
_CLAIM = text("""
    DELETE FROM loose_files WHERE file_id = ANY(ARRAY(
        SELECT file_id FROM loose_files WHERE file_id = ANY(:ids) FOR UPDATE SKIP LOCKED
    ))
""")


async def record(connection: Connection, blobs: BlobStore, arrivals: Collection[Arrival]) -> None:
    """The files are durable once the transaction commits."""
    if large := [blob.sha256 for blob, held in arrivals if isinstance(held, Path)]:
        await share(connection, Lock.BLOBS)
        if await connection.scalar(_IS_BEING_REMOVED, {"digests": large}):
            raise UnavailableError("an old copy of the file is being deleted; send it again soon")
        await blobs.keep(arrivals)
    await share(connection, Lock.FILES)
    rows = {blob: held if isinstance(held, bytes) else None for blob, held in arrivals}
    await connection.execute(_RECORD, _BLOBS.bind((*blob[:3], rows[blob]) for blob in sorted(rows)))


async def record_remote(connection: Connection, blobs: Collection[Blob]) -> Found:
    await connection.execute(_RECORD_REMOTE, _REMOTE.bind(sorted(blobs)))
    return await require(connection, {blob.sha256 for blob in blobs})


async def find(
    connection: Connection, digests: Collection[str], sender: int | None = None
) -> Found:
    """With a sender, only the files that they have sent."""
    rows = await connection.execute(_FIND, {"digests": list(digests), "sender": sender})
    return {sha256: (file_id, Blob(sha256, md5, size)) for file_id, sha256, md5, size in rows}


async def require(connection: Connection, digests: set[str], sender: int | None = None) -> Found:
    found = await find(connection, [digest for digest in digests if digest.isalnum()], sender)
    if missing := digests - found.keys():
        raise MingaError(
            f"the server has no file with SHA-256 {min(missing)!r:.70}; upload it first"
        )
    return found


async def hold(
    connection: Connection, digests: Collection[str], now: datetime, sender: int | None = None
) -> Collection[str]:
    """Return those that are here, and keep them for a job or an app that is on its way."""
    found = await find(connection, digests, sender)
    await loosen(connection, [file_id for file_id, _ in found.values()], now + UNCLAIMED_FOR)
    return found.keys()


async def claim(connection: Connection, file_ids: Collection[int]) -> None:
    """End their wait. The caller refers to them now, and will loosen them when it stops."""
    await connection.execute(_CLAIM, {"ids": list(file_ids)})


async def loosen(connection: Connection, file_ids: Collection[int], due_at: datetime) -> None:
    """Have the files deleted then, or when their wait ends, unless something refers to them."""
    if file_ids:
        await connection.execute(_LOOSEN, {"ids": sorted(set(file_ids)), "due_at": due_at})


async def disown(connection: Connection, arrivals: Collection[Arrival]) -> None:
    """They are not wanted after all, and may have been sent ahead."""
    if large := sorted({blob.sha256 for blob, held in arrivals if isinstance(held, Path)}):
        await connection.execute(_DOOM, {"digests": large})


async def locate(connection: Connection, sha256: str) -> Row[Any] | None:
    """Its `content` is None if the blob store has it."""
    return (await connection.execute(_CONTENT, {"sha256": sha256})).first()
