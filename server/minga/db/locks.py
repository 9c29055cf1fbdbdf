"""Advisory locks, each held to the end of its transaction."""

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


_ACQUIRE = text("SELECT pg_advisory_xact_lock(:kind, :subject)")
_MINGA = 0x4D494E00


async def acquire(connection: Connection, lock: Lock, subject: str = "") -> None:
    await connection.execute(
        _ACQUIRE, {"kind": _MINGA + lock, "subject": crc32(subject.encode()) >> 1}
    )
