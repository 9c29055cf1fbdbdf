"""Advisory locks."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from enum import IntEnum
from zlib import crc32

from sqlalchemy import text

from minga.db.engine import Connection


class Lock(IntEnum):
    MIGRATION = 1
    CREDIT = 2
    SIGN_UP = 3
    ENROLMENT = 4
    SUBMISSION = 5
    FILES = 6
    """Shared by all who add files, and held alone to delete some."""
    RECALL = 7
    """Shared by reviews, so that none ends a job in ignorance of a new recall."""
    VALIDATION = 8
    DELIVERY = 9
    GENERATION = 10
    QUOTA = 11
    STORAGE = 12
    ALARMS = 13
    ROLES = 14
    FIGURES = 15
    EXPORT = 16
    ATTEMPTS = 17
    BACKUP = 18
    BLOBS = 19
    """Like FILES, for the blob store alone, which may be slow to answer."""


_ACQUIRE = text("SELECT pg_advisory_xact_lock(:kind, :subject)")
_SHARE = text("SELECT pg_advisory_xact_lock_shared(:kind, :subject)")
_TRY = text("SELECT pg_try_advisory_xact_lock(:kind, :subject)")
_TRY_FOR_SESSION = text("SELECT pg_try_advisory_lock(:kind, :subject)")
_RELEASE = text("SELECT pg_advisory_unlock(:kind, :subject)")
_MINGA = 0x4D494E00


def _key(lock: Lock, subject: str) -> dict[str, int]:
    return {"kind": _MINGA + lock, "subject": crc32(subject.encode()) >> 1}


async def acquire(connection: Connection, lock: Lock, subject: str = "") -> None:
    """Until the end of the transaction, as with `share` and `try_to_acquire`."""
    await connection.execute(_ACQUIRE, _key(lock, subject))


async def share(connection: Connection, lock: Lock) -> None:
    await connection.execute(_SHARE, _key(lock, ""))


async def try_to_acquire(connection: Connection, lock: Lock, subject: str) -> bool:
    return bool(await connection.scalar(_TRY, _key(lock, subject)))


@asynccontextmanager
async def if_free(connection: Connection, lock: Lock, subject: str) -> AsyncIterator[bool]:
    """Hold a lock across transactions, if nobody else has it. It goes when its holder dies."""
    try:
        async with connection.begin():
            is_held = bool(await connection.scalar(_TRY_FOR_SESSION, _key(lock, subject)))
        yield is_held
        if is_held:
            async with connection.begin():
                await connection.execute(_RELEASE, _key(lock, subject))
    except BaseException:
        await connection.invalidate()
        raise
