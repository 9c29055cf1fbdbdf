"""Who may make an account."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from sqlalchemy import func, select

from minga.accounts import invites, passwords, volunteers
from minga.accounts.attempts import Origin, attempt
from minga.accounts.volunteers import Volunteer
from minga.db import tables
from minga.db.engine import Connection, Engine
from minga.db.locks import Lock, acquire
from minga.errors import TooOftenError
from minga.protocol.accounts import AccountError, AccountFault

SignUp = Literal["open", "invite", "closed"]


@dataclass(frozen=True, repr=False)
class Application:
    email: str
    digest: str
    name: str
    invite: str = ""
    accepts_terms: bool = False
    allows_export: bool = False


async def sign_up(engine: Engine, wanted: Application, origin: Origin) -> Volunteer:
    """Make an account. Repeating the call gives the same one."""
    email, name = volunteers.clean_email(wanted.email), volunteers.clean_name(wanted.name)
    async with attempt(engine, email, origin):
        # Tried before the slow hash too, and rolled back, so that a refusal is cheap.
        async with engine.connect() as connection:
            if not (existing := await volunteers.by_email(connection, email)):
                volunteers.refuse_reserved(name)
                await _admit(connection, wanted.invite, origin)
        if not existing:
            password_hash = await passwords.hash_digest(wanted.digest)
            more = {
                "signup_network": origin.network,
                "accepted_terms_at": origin.now if wanted.accepts_terms else None,
                "exported_since": origin.now if wanted.allows_export else None,
            }
            async with engine.connect() as connection:
                await acquire(connection, Lock.SIGN_UP, origin.network)
                await _admit(connection, wanted.invite, origin)
                made = volunteers.create(connection, email, name, password_hash, origin.now, **more)
                if created := await made:
                    await connection.commit()
                    return created
                existing = await volunteers.by_email(connection, email)
        if not existing or not await passwords.matches(
            existing.password_hash, wanted.digest.lower()
        ):
            problem = "that email address has an account already"
            raise AccountError(AccountFault.ADDRESS_TAKEN, problem)
    return volunteers.unless_blocked(existing)


async def _admit(connection: Connection, invite: str, origin: Origin) -> None:
    mode = await connection.scalar(select(tables.project.c.sign_up))
    if mode == "closed":
        raise AccountError(AccountFault.SIGN_UP_CLOSED, "the project takes no new accounts")
    if mode == "invite" and not await invites.use(connection, invite):
        problem = "that invite code is wrong or used up" if invite else "it takes an invite code"
        raise AccountError(AccountFault.SIGN_UP_CLOSED, f"{problem}; ask the project for one")
    columns, limit = tables.volunteers.c, origin.signups_per_hour
    recent = select(func.count()).where(
        columns.signup_network == origin.network,
        columns.created_at > origin.now - timedelta(hours=1),
    )
    if limit and (await connection.execute(recent)).scalar_one() >= limit:
        raise TooOftenError(
            f"your network has reached the limit of {limit} new accounts an hour; try again later"
        )
