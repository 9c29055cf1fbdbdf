"""Deletes the loose files that are due, once it is sure that nothing refers to them."""

from datetime import datetime, timedelta

from sqlalchemy import text

from minga.db.engine import Engine
from minga.db.locks import Lock, acquire, try_to_acquire
from minga.db.rows import same
from minga.files.blobs import BlobStore
from minga.files.store import loosen

_IN_USE_RETRY = timedelta(minutes=10)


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
_TAKE_DOOMED = text("""
    DELETE FROM doomed_blobs doomed
    WHERE sha256 = ANY(ARRAY(SELECT sha256 FROM doomed_blobs LIMIT :limit))
    RETURNING sha256, EXISTS (SELECT FROM files WHERE sha256 = doomed.sha256) AS is_back
""")


async def delete_loose_files(engine: Engine, blobs: BlobStore, now: datetime, limit: int) -> int:
    """Rows go first and blobs after, so that no crash leaves a row without its blob."""
    async with engine.begin() as connection:
        await acquire(connection, Lock.FILES)
        due = (await connection.execute(_TAKE_DUE, {"now": now, "limit": limit})).all()
        unneeded = [file.file_id for file in due if not file.is_needed]
        in_use = (await connection.scalars(_DELETE, {"ids": unneeded})).all()
        await loosen(connection, in_use, now + _IN_USE_RETRY)
    return max(len(due), await _remove_doomed(engine, blobs, limit))


async def _remove_doomed(engine: Engine, blobs: BlobStore, limit: int) -> int:
    async with engine.begin() as connection:
        if not await connection.scalar(_HAS_DOOMED):
            return 0
        # A backup still wants the blobs of the rows that it sees.
        if not await try_to_acquire(connection, Lock.BACKUP, ""):
            return 0
        await acquire(connection, Lock.BLOBS)
        doomed = (await connection.execute(_TAKE_DOOMED, {"limit": limit})).all()
        await blobs.remove(blob.sha256 for blob in doomed if not blob.is_back)
    return len(doomed)
