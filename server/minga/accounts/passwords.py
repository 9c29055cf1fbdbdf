"""Slow hashes of what clients send in place of a password."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from hmac import compare_digest

import bcrypt
from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

from minga.protocol.accounts import MIN_PASSWORD_LENGTH, AccountError, AccountFault
from minga.protocol.reply import md5_hex

MAX_PASSWORD_LENGTH = 200
# OWASP's smallest Argon2id setting, one hash at a time, keeps a web process small under a rush.
_HASHER = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)
_THREAD = ThreadPoolExecutor(1, "passwords")
_DIGEST = re.compile("[0-9a-fA-F]{32}")
_BCRYPT = re.compile(r"\$2[aby]\$(0[4-9]|1[0-6])\$[./A-Za-z0-9]{53}")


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
    if not _DIGEST.fullmatch(digest):
        raise AccountError(AccountFault.BAD_PASSWORD, "a password's hash must be 32 hex digits")
    return await asyncio.wrap_future(_THREAD.submit(_HASHER.hash, digest.lower()))


def imported_hash(stored: str) -> str:
    """What is kept of BOINC's hash. A bare digest would serve whoever read it as the password."""
    if _BCRYPT.fullmatch(stored):
        return stored
    return _quick_hash(stored.lower()) if _DIGEST.fullmatch(stored) else "none"


def _quick_hash(digest: str) -> str:
    return f"sha256${sha256(digest.encode()).hexdigest()}"


def is_imported(stored: str) -> bool:
    return not stored.startswith("$argon2")


async def matches(stored: str, digest: str) -> bool:
    return await asyncio.wrap_future(_THREAD.submit(_matches, stored, digest))


def _matches(stored: str, digest: str) -> bool:
    if _BCRYPT.fullmatch(stored):
        return bool(_DIGEST.fullmatch(digest)) and bcrypt.checkpw(digest.encode(), stored.encode())
    if is_imported(stored):
        return compare_digest(stored, _quick_hash(digest))
    try:
        return _HASHER.verify(stored, digest)
    except VerifyMismatchError:
        return False
