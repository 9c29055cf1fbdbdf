"""BOINC's bindings fetch outputs with md5(token + subject), and only a token's digest is stored.

So whenever a call that brings the token names a subject, the digest of that pass is stored too.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from sqlalchemy import select, text

from minga.accounts.callers import Caller
from minga.accounts.tokens import caller_by_digest, digest
from minga.db.engine import Connection
from minga.db.tables import output_passes
from minga.protocol.reply import md5_hex

PASSES_LAST = timedelta(days=90)

_ISSUE = text("""
    INSERT INTO output_passes SELECT unnest(CAST(:digests AS text[])), :token, :now
    ON CONFLICT (sha256) DO UPDATE SET issued_at = :now
    WHERE output_passes.issued_at < excluded.issued_at - interval '1 day'
""")


async def issue_passes(
    connection: Connection, token: str, subjects: Iterable[object], now: datetime
) -> None:
    digests = sorted({digest(f"{md5_hex(f'{token}{each}')} {each}") for each in subjects})
    await connection.execute(_ISSUE, {"digests": digests, "token": digest(token), "now": now})


async def caller_with_pass(connection: Connection, shown: str, subject: str) -> Caller | None:
    is_it = output_passes.c.sha256 == digest(f"{shown} {subject}")
    token = await connection.scalar(select(output_passes.c.token).where(is_it))
    return await caller_by_digest(connection, token) if token else None
