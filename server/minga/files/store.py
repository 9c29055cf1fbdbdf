"""The database's record of the files in the blob store."""

from collections.abc import Collection

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.rows import Rows
from minga.errors import MingaError
from minga.files.blobs import Blob

_BLOBS = Rows("blob", "sha256 text, md5 text, size bigint")
_RECORD = text(f"""
    INSERT INTO files ({_BLOBS.columns}) SELECT * FROM {_BLOBS} ON CONFLICT (sha256) DO NOTHING
""")
_FIND = text("SELECT id, sha256, md5, size FROM files WHERE sha256 = ANY(:digests)")


async def record(connection: Connection, blobs: Collection[Blob]) -> None:
    """Call this only once the blobs are durable."""
    await connection.execute(_RECORD, _BLOBS.bind(sorted(set(blobs))))


async def find(connection: Connection, digests: Collection[str]) -> dict[str, tuple[int, Blob]]:
    rows = await connection.execute(_FIND, {"digests": list(digests)})
    return {sha256: (file_id, Blob(sha256, md5, size)) for file_id, sha256, md5, size in rows}


async def require(connection: Connection, digests: set[str]) -> dict[str, tuple[int, Blob]]:
    found = await find(connection, digests)
    if missing := digests - found.keys():
        raise MingaError(f"the server has no file with SHA-256 {min(missing)}; upload it first")
    return found
