"""Deletes the loose files that are due, once it is sure that nothing refers to them."""

from datetime import datetime, timedelta

from sqlalchemy import text

from minga.db.engine import Engine
from minga.db.locks import Lock, acquire, try_to_acquire
from minga.db.rows import same
from minga.files.blobs import BlobStore
from minga.files.store import loosen

_IN_USE_RETRY = timedelta(minutes=10)
_REMOVAL_RETRY = timedelta(minutes=2)
"""Long enough for a request that was given up to have reached the bucket."""


def is_referred_to(file_id: str) -> str:
    """A foreign key stands behind each of these."""
    references = {
        **dict.fromkeys(("outputs.file_id", "inputs.file_id", "version_files.file_id"), "true"),
        "apps.code_id": "true",
        "staged_files.file_id": "is_kept",
    }
    return " OR ".join(
        f"EXISTS (SELECT FROM {column.partition('.')[0]} WHERE {same(column, file_id)} AND {only})"
        for column, only in references.items()
    )


_TAKE_DUE = text(f"""
    DELETE FROM loose_files loose WHERE file_id = ANY(ARRAY(
        SELECT file_id FROM loose_files WHERE due_at <= :now
        ORDER BY due_at LIMIT :limit FOR UPDATE SKIP LOCKED
    )) RETURNING file_id, {is_referred_to("loose.file_id")} AS is_needed
""")
_DELETE = text("""
    WITH deleted AS (
        DELETE FROM files WHERE id = ANY(ARRAY(
            SELECT id FROM files WHERE id = ANY(:ids) FOR UPDATE SKIP LOCKED
        )) RETURNING id, sha256, content IS NULL AND url IS NULL AS is_blob
    ), doomed AS (
        INSERT INTO doomed_blobs SELECT sha256 FROM deleted WHERE is_blob ON CONFLICT DO NOTHING
    )
    SELECT id FROM files WHERE id = ANY(:ids) EXCEPT SELECT id FROM deleted
""")
_HAS_DOOMED = text("SELECT EXISTS (SELECT FROM doomed_blobs)")
_MARK = text("""
    WITH due AS (
        SELECT sha256, EXISTS (SELECT FROM files WHERE sha256 = doomed.sha256) AS is_back
        FROM doomed_blobs doomed WHERE COALESCE(tried_at < :long_ago, true) LIMIT :limit
    ), spared AS (
        DELETE FROM doomed_blobs WHERE sha256 = ANY(ARRAY(SELECT sha256 FROM due WHERE is_back))
    )
    UPDATE doomed_blobs SET tried_at = :now
    WHERE sha256 = ANY(ARRAY(SELECT sha256 FROM due WHERE NOT is_back)) RETURNING sha256
""")
_FORGET = text("DELETE FROM doomed_blobs WHERE sha256 = ANY(:digests) AND tried_at = :now")


async def delete_loose_files(engine: Engine, blobs: BlobStore, now: datetime, limit: int) -> int:
    """Rows go first and blobs after, so that no crash leaves a row without its blob."""
    async with engine.begin() as connection:
        await acquire(connection, Lock.FILES)
        due = (await connection.execute(_TAKE_DUE, {"now": now, "limit": limit})).all()
        unneeded = [file.file_id for file in due if not file.is_needed]
        in_use = (await connection.scalars(_DELETE, {"ids": unneeded})).all()
        await loosen(connection, in_use, now + _IN_USE_RETRY)
    return max(len(due), await _remove_doomed(engine, blobs, now, limit))


async def _remove_doomed(engine: Engine, blobs: BlobStore, now: datetime, limit: int) -> int:
    """A mark keeps new copies out until the removal is done, even if this process dies."""
    async with engine.begin() as connection:
        if not await connection.scalar(_HAS_DOOMED):
            return 0
        # A backup still wants the blobs of the rows that it sees.
        if not await try_to_acquire(connection, Lock.BACKUP, ""):
            return 0
        await acquire(connection, Lock.BLOBS)
        due = {"now": now, "long_ago": now - _REMOVAL_RETRY, "limit": limit}
        digests = (await connection.scalars(_MARK, due)).all()
    if digests:
        await blobs.remove(digests)
        async with engine.begin() as connection:
            await connection.execute(_FORGET, {"digests": digests, "now": now})
    return len(digests)
