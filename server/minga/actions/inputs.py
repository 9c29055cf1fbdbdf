"""Takes in the files that callers send for their jobs and apps."""

from collections.abc import Collection, Sequence
from datetime import datetime

from sqlalchemy import text

from minga.accounts.callers import Caller
from minga.apps.manifest import Manifest
from minga.db.engine import Connection
from minga.db.locks import Lock, acquire
from minga.errors import ForbiddenError
from minga.files import store as file_store
from minga.files.blobs import Arrival, BlobStore
from minga.files.staging import find_staged, keep_staged, stage
from minga.units import show_size

_STORED = text("""
    SELECT COALESCE(sum((SELECT size FROM files WHERE id = file_id)), 0) FROM file_senders
    WHERE volunteer_id = :id
""")
_NOTE_SENDER = text("""
    INSERT INTO file_senders SELECT id, :id FROM files WHERE sha256 = ANY(:digests)
    ON CONFLICT DO NOTHING
""")


async def check_storage(connection: Connection, caller: Caller, more: int = 0) -> None:
    if caller.max_storage is not None:
        stored = (await connection.execute(_STORED, {"id": caller.id})).scalar_one()
        if stored + more > caller.max_storage:
            raise ForbiddenError(
                f"your inputs would pass your quota of {show_size(caller.max_storage)}; retire a "
                "batch, and allow some minutes for its files to go"
            )


async def keep_files(
    connection: Connection,
    blobs: BlobStore,
    arrivals: Sequence[Arrival],
    caller: Caller,
    now: datetime,
) -> None:
    digests = [blob.sha256 for blob, _ in arrivals]
    if not caller.is_admin:
        await acquire(connection, Lock.STORAGE, str(caller.id))
        held = await file_store.find(connection, digests, caller.id)
        new = {blob for blob, _ in arrivals if blob.sha256 not in held}
        await check_storage(connection, caller, sum(blob.size for blob in new))
    await file_store.record(connection, blobs, arrivals)
    await file_store.hold(connection, digests, now)
    if not caller.is_admin:
        await connection.execute(_NOTE_SENDER, {"id": caller.id, "digests": digests})


async def missing_files(
    connection: Connection, digests: Collection[str], caller: Caller, now: datetime
) -> list[str]:
    found = await file_store.hold(connection, digests, now, caller.only_own)
    return [digest for digest in digests if digest not in found]


async def staged_digests(
    connection: Connection,
    caller: Caller,
    app: Manifest,
    names: Collection[str],
    kept: Collection[str],
    now: datetime,
) -> dict[str, str]:
    """Of those that are staged, for jobs about to be made. Those in `kept` outlast the jobs."""
    if not caller.is_admin:
        fixed = await find_staged(connection, None, app.fixed_inputs.values())
        digests = {name: sha256 for name, (_, sha256) in fixed.items()}
        await connection.execute(_NOTE_SENDER, {"id": caller.id, "digests": [*digests.values()]})
        await stage(connection, caller.id, digests, now)
    found = await find_staged(connection, caller.only_own, names)
    await keep_staged(connection, caller.only_own, kept)
    return {name: sha256 for name, (_, sha256) in found.items()}
