"""Slow hashes of what clients send in place of a password."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

from minga.protocol.reply import md5_hex

# OWASP's smallest Argon2id setting, one hash at a time, keeps a web process small under a rush.
_HASHER = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)
_THREAD = ThreadPoolExecutor(1, "passwords")


def client_digest(password: str, email: str) -> str:
    return md5_hex(password + email.lower())


async def hash_digest(digest: str) -> str:
    return await asyncio.wrap_future(_THREAD.submit(_HASHER.hash, digest))


async def matches(stored: str, digest: str) -> bool:
    try:
        return await asyncio.wrap_future(_THREAD.submit(_HASHER.verify, stored, digest))
    except VerifyMismatchError:
        return False
