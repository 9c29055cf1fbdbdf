"""Slow hashes of what clients send in place of a password."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

from minga.protocol.accounts import MIN_PASSWORD_LENGTH, AccountError, AccountFault
from minga.protocol.reply import md5_hex

MAX_PASSWORD_LENGTH = 200
# OWASP's smallest Argon2id setting, one hash at a time, keeps a web process small under a rush.
_HASHER = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)
_THREAD = ThreadPoolExecutor(1, "passwords")


def client_digest(password: str, email: str) -> str:
    return md5_hex(password + email.strip().lower())


def new_digest(password: str, email: str) -> str:
    """Of a password that someone has just chosen."""
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise AccountError(
            AccountFault.BAD_PASSWORD,
            f"choose a password of {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters",
        )
    return client_digest(password, email)


async def hash_digest(digest: str) -> str:
    if not re.fullmatch("[0-9a-fA-F]{32}", digest):
        raise AccountError(AccountFault.BAD_PASSWORD, "a password's hash must be 32 hex digits")
    return await asyncio.wrap_future(_THREAD.submit(_HASHER.hash, digest.lower()))


async def matches(stored: str, digest: str) -> bool:
    try:
        return await asyncio.wrap_future(_THREAD.submit(_HASHER.verify, stored, digest))
    except VerifyMismatchError:
        return False
