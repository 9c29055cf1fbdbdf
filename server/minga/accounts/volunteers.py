"""Volunteers' accounts and keys."""

import re
import secrets
from dataclasses import dataclass, fields, replace
from datetime import datetime

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.dialects.postgresql import insert

from minga.accounts import passwords
from minga.accounts.attempts import Origin, attempt
from minga.db.engine import Connection, Engine
from minga.db.tables import volunteers
from minga.protocol.accounts import AccountError, AccountFault
from minga.protocol.reply import md5_hex

MAX_NAME = 100
_RESERVED_NAMES = ("admin", "administrator")
_EMAIL = re.compile(r"[^@\s<>]{1,64}@[^@\s<>.]+(\.[^@\s<>.]+)+")


@dataclass(frozen=True, repr=False)
class Volunteer:
    id: int
    email: str
    name: str
    password_hash: str
    account_key: str
    weak_key: str
    venue: str
    has_trusted_hosts: bool
    is_blocked: bool
    is_admin: bool
    is_confirmed: bool


def clean_email(email: str) -> str:
    email = email.strip().lower()
    if len(email) > 254 or not email.isprintable() or not _EMAIL.fullmatch(email):
        raise AccountError(AccountFault.BAD_ADDRESS, f"{email[:80]!r} is not an email address")
    return email


def clean_name(name: str) -> str:
    name = " ".join(name.split())
    if not 0 < len(name) <= MAX_NAME or not name.isprintable():
        raise AccountError(AccountFault.BAD_NAME, f"choose a name of 1 to {MAX_NAME} characters")
    return name


def is_reserved(name: str) -> bool:
    """Whether a volunteer of that name would pass for the project's staff."""
    return name.strip().casefold() in _RESERVED_NAMES


def refuse_reserved(name: str) -> None:
    if is_reserved(name):
        raise AccountError(
            AccountFault.BAD_NAME, f"{name!r} is kept for the project's admins; choose another name"
        )


async def _find(connection: Connection, condition: ColumnElement[bool]) -> Volunteer | None:
    columns = (volunteers.c[field.name] for field in fields(Volunteer))
    query = select(*columns).where(condition, volunteers.c.erased_at.is_(None))
    row = (await connection.execute(query)).first()
    return Volunteer(*row) if row else None


async def by_id(connection: Connection, volunteer_id: int) -> Volunteer | None:
    return await _find(connection, volunteers.c.id == volunteer_id)


async def by_email(connection: Connection, email: str) -> Volunteer | None:
    return await _find(connection, volunteers.c.email == clean_email(email))


async def by_scheduler_key(connection: Connection, key: str) -> Volunteer | None:
    return await _find(
        connection, (volunteers.c.account_key == key) | (volunteers.c.weak_key == key)
    )


async def by_account_key(connection: Connection, key: str) -> Volunteer:
    """A weak key does not count."""
    if key.isalnum() and (found := await _find(connection, volunteers.c.account_key == key)):
        return unless_blocked(found)
    raise AccountError(AccountFault.NO_SUCH_ACCOUNT, "no account has that key")


def unless_blocked(volunteer: Volunteer) -> Volunteer:
    if volunteer.is_blocked:
        raise AccountError(AccountFault.GENERAL, "the project has blocked this account")
    return volunteer


async def log_in(engine: Engine, email: str, digest: str, origin: Origin) -> Volunteer:
    """No connection is held while the password is hashed."""
    async with attempt(engine, clean_email(email), origin):
        async with engine.connect() as connection:
            volunteer = await by_email(connection, email)
        if not volunteer:
            raise AccountError(AccountFault.NO_SUCH_ACCOUNT, "no account has that email address")
        if not await passwords.matches(volunteer.password_hash, digest.lower()):
            raise AccountError(AccountFault.BAD_PASSWORD, "the password is wrong")
    if passwords.is_imported(volunteer.password_hash):
        volunteer = await _rehashed(engine, volunteer, digest)
    return unless_blocked(volunteer)


async def _rehashed(engine: Engine, who: Volunteer, digest: str) -> Volunteer:
    stronger = await passwords.hash_digest(digest)
    is_unchanged = (volunteers.c.id == who.id) & (volunteers.c.password_hash == who.password_hash)
    async with engine.begin() as connection:
        change = update(volunteers).where(is_unchanged).values(password_hash=stronger)
        is_made = (await connection.execute(change)).rowcount
    return replace(who, password_hash=stronger) if is_made else who


def new_keys(volunteer_id: int) -> dict[str, str]:
    return {
        "account_key": secrets.token_hex(16),
        "weak_key": f"{volunteer_id}_{secrets.token_hex(16)}",
    }


def public_cpid(cpid: str, email: str) -> str:
    return md5_hex(cpid + email)


async def create(
    connection: Connection, email: str, name: str, password_hash: str, now: datetime, **more: object
) -> Volunteer | None:
    """None if the address is taken. `more` sets further columns."""
    drawn = {"account_key": secrets.token_hex(16), "cpid": secrets.token_hex(16)}
    volunteer_id = await connection.scalar(
        insert(volunteers)
        .values(email=email, name=name, password_hash=password_hash, created_at=now)
        .values(drawn | more)
        .on_conflict_do_nothing(index_elements=["email"])
        .returning(volunteers.c.id)
    )
    if volunteer_id is None:
        return None
    await change(connection, volunteer_id, **new_keys(volunteer_id))
    return await by_id(connection, volunteer_id)


async def change(connection: Connection, volunteer_id: int, **values: object) -> None:
    if values:
        is_it = volunteers.c.id == volunteer_id
        await connection.execute(update(volunteers).where(is_it).values(values))
