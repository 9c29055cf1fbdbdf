"""Limits the guessing of passwords, across all web processes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256

from sqlalchemy import delete, func, insert, select

from minga.db.engine import Engine
from minga.db.locks import Lock, acquire
from minga.db.tables import attempts
from minga.errors import TooOftenError

COUNTS_FOR = timedelta(minutes=15)
WIDER = 10
"""One network may fail this many times as often over all accounts, and the other way round."""


@dataclass(frozen=True)
class Origin:
    """Of a request."""

    network: str
    now: datetime
    failed_logins: int = 0
    signups_per_hour: int = 0


def _digest(subject: str) -> str:
    return sha256(subject.encode()).hexdigest()


async def count_attempt(engine: Engine, subject: str, origin: Origin, limit: int) -> None:
    if not limit:
        return
    is_alike, is_near = attempts.c.subject == _digest(subject), attempts.c.network == origin.network
    counts = (func.count().filter(each) for each in (is_alike & is_near, is_alike, is_near))
    recent = select(*counts).where(is_alike | is_near, attempts.c.made_at > origin.now - COUNTS_FOR)
    async with engine.begin() as connection:
        await acquire(connection, Lock.ATTEMPTS, origin.network)
        both, *either = (await connection.execute(recent)).one()
        if both >= limit or max(either) >= WIDER * limit:
            raise TooOftenError("there have been too many attempts; wait 15 minutes")
        values = {"subject": _digest(subject), "network": origin.network, "made_at": origin.now}
        await connection.execute(insert(attempts).values(values))


@asynccontextmanager
async def attempt(engine: Engine, email: str, origin: Origin) -> AsyncIterator[None]:
    """It counts as failed from the start, so that guesses made at once gain nothing."""
    await count_attempt(engine, email, origin, origin.failed_logins)
    yield
    if origin.failed_logins:
        own = attempts.c.subject == _digest(email), attempts.c.network == origin.network
        async with engine.begin() as connection:
            await connection.execute(delete(attempts).where(*own))
