"""Volunteers' accounts and keys."""

import re
import secrets
from dataclasses import dataclass, fields
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.dialects.postgresql import insert

from minga.accounts import passwords
from minga.accounts.networks import network_of
from minga.db.engine import Connection, Engine
from minga.db.locks import Lock, acquire
from minga.db.tables import volunteers
from minga.protocol.accounts import AccountError, AccountFault
from minga.protocol.reply import md5_hex

MAX_NAME = 100
_EMAIL = re.compile(r"[^@\s<>]{1,64}@[^@\s<>.]+(\.[^@\s<>.]+)+")


@dataclass(frozen=True)
class Volunteer:
    id: int
    email: str
    name: str
    password_hash: str
    account_key: str
    weak_key: str
    cpid: str
    has_trusted_hosts: bool
    created_at: datetime

    @property
    def public_cpid(self) -> str:
        return md5_hex(self.cpid + self.email)


def clean_email(email: str) -> str:
    email = email.strip().lower()
    if len(email) > 254 or not email.isprintable() or not _EMAIL.fullmatch(email):
        raise AccountError(AccountFault.BAD_ADDRESS, "That is not an email address.")
    return email


async def _find(connection: Connection, condition: ColumnElement[bool]) -> Volunteer | None:
    columns = (volunteers.c[field.name] for field in fields(Volunteer))
    row = (await connection.execute(select(*columns).where(condition))).first()
    return Volunteer(*row) if row else None


async def by_scheduler_key(connection: Connection, key: str) -> Volunteer | None:
    return await _find(
        connection, (volunteers.c.account_key == key) | (volunteers.c.weak_key == key)
    )


async def by_account_key(engine: Engine, key: str) -> Volunteer:
    """A weak key does not count."""
    async with engine.connect() as connection:
        if key.isalnum() and (found := await _find(connection, volunteers.c.account_key == key)):
            return found
    raise AccountError(AccountFault.NO_SUCH_ACCOUNT, "No account has that key.")


async def by_email(engine: Engine, email: str) -> Volunteer:
    async with engine.connect() as connection:
        if found := await _find(connection, volunteers.c.email == clean_email(email)):
            return found
    raise AccountError(AccountFault.NO_SUCH_ACCOUNT, "No account has that email address.")


async def log_in(engine: Engine, email: str, digest: str) -> Volunteer:
    volunteer = await by_email(engine, email)
    if not await passwords.matches(volunteer.password_hash, digest.lower()):
        raise AccountError(AccountFault.BAD_PASSWORD, "The password is wrong.")
    return volunteer


async def sign_up(
    engine: Engine, email: str, digest: str, name: str, *, address: str, limit: int, now: datetime
) -> Volunteer:
    """Make an account. Repeating the call gives the same one."""
    email, digest, name = clean_email(email), digest.lower(), " ".join(name.split())
    if not re.fullmatch("[0-9a-f]{32}", digest):
        raise AccountError(AccountFault.BAD_PASSWORD, "passwd_hash must be 32 hex digits.")
    if not 0 < len(name) <= MAX_NAME or not name.isprintable():
        raise AccountError(AccountFault.BAD_NAME, f"Choose a name of 1 to {MAX_NAME} characters.")

    network = network_of(address)
    async with engine.connect() as connection:
        existing = await _find(connection, volunteers.c.email == email)
        if not existing:
            # Checked before the slow hash too, so that a refusal is cheap.
            await _check_signup_limit(connection, network, limit, now)
    if not existing:
        password_hash = await passwords.hash_digest(digest)
        async with engine.begin() as connection:
            await acquire(connection, Lock.SIGN_UP, network)
            await _check_signup_limit(connection, network, limit, now)
            if created := await create(
                connection, email, name, password_hash, now, network=network
            ):
                return created
        existing = await by_email(engine, email)
    if not await passwords.matches(existing.password_hash, digest):
        raise AccountError(AccountFault.ADDRESS_TAKEN, "That email address has an account already.")
    return existing


async def _check_signup_limit(
    connection: Connection, network: str, limit: int, now: datetime
) -> None:
    recent = select(func.count()).where(
        volunteers.c.signup_network == network, volunteers.c.created_at > now - timedelta(hours=1)
    )
    if limit and (await connection.execute(recent)).scalar_one() >= limit:
        raise AccountError(
            AccountFault.GENERAL,
            f"Your network has reached the limit of {limit} new accounts an hour. Try again later.",
        )


async def create(
    connection: Connection,
    email: str,
    name: str,
    password_hash: str,
    now: datetime,
    *,
    network: str | None = None,
    is_first_admin: bool = False,
) -> Volunteer | None:
    """None if the address is taken."""
    key = secrets.token_hex(16)
    volunteer_id = await connection.scalar(
        insert(volunteers)
        .values(
            email=email,
            name=name,
            password_hash=password_hash,
            account_key=key,
            cpid=secrets.token_hex(16),
            is_admin=is_first_admin,
            has_trusted_hosts=is_first_admin,
            signup_network=network,
            created_at=now,
        )
        .on_conflict_do_nothing(index_elements=["email"])
        .returning(volunteers.c.id)
    )
    if volunteer_id is None:
        return None
    is_new = volunteers.c.id == volunteer_id
    weak_key = f"{volunteer_id}_{md5_hex(key + password_hash)}"
    await connection.execute(update(volunteers).where(is_new).values(weak_key=weak_key))
    return await _find(connection, is_new)
