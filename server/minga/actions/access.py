"""Roles, submitters' apps and quotas, and tokens."""

import secrets
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Row, delete, exists, func, select, true
from sqlalchemy.dialects.postgresql import insert

from minga.accounts import passwords, tokens, volunteers
from minga.accounts.callers import Caller
from minga.actions.people import find_volunteer
from minga.apps.store import find_app
from minga.db import tables
from minga.db.engine import Connection
from minga.db.locks import Lock, acquire
from minga.errors import ForbiddenError, MingaError, NotFoundError
from minga.jobs.access_views import NewToken, Submitter, SubmitterView, TokenRequest, TokenView

MAX_TOKENS = 100


async def _account_for(connection: Connection, email: str, now: datetime) -> Row[Any]:
    """An address that has no account gets one, with a password that nobody knows."""
    email = volunteers.clean_email(email)
    if not await volunteers.by_email(connection, email):
        unknown = await passwords.hash_digest(secrets.token_hex(16))
        await volunteers.create(connection, email, email.partition("@")[0], unknown, now)
    if (volunteer := await find_volunteer(connection, email)).is_blocked:
        raise MingaError(f"{email} is blocked; unblock them first")
    return volunteer


async def put_submitter(connection: Connection, submitter: Submitter, now: datetime) -> int:
    """Return their id."""
    values = submitter.model_dump(include={"max_jobs", "max_storage"})
    values["app_ids"] = [(await find_app(connection, app))[0] for app in submitter.apps]
    if (volunteer := await _account_for(connection, submitter.email, now)).is_admin:
        raise MingaError(f"{volunteer.email} is an admin, who may use every app already")
    new = insert(tables.submitters).values(volunteer_id=volunteer.id, **values)
    await connection.execute(
        new.on_conflict_do_update(index_elements=["volunteer_id"], set_=values)
    )
    return int(volunteer.id)


async def add_admin(connection: Connection, email: str, now: datetime) -> int:
    """Return their id."""
    volunteer = await _account_for(connection, email, now)
    is_theirs = tables.submitters.c.volunteer_id == volunteer.id
    await connection.execute(delete(tables.submitters).where(is_theirs))
    await volunteers.change(connection, volunteer.id, is_admin=True)
    return int(volunteer.id)


async def remove_admin(connection: Connection, volunteer_id: int, caller: Caller) -> None:
    """Their tokens go. Only another admin can do it, so that one always remains."""
    await acquire(connection, Lock.ROLES)
    if volunteer_id == caller.id or not (await find_volunteer(connection, str(caller.id))).is_admin:
        raise ForbiddenError("only another admin can take that role away")
    await volunteers.change(connection, volunteer_id, is_admin=False, is_confirmed=False)
    await tokens.revoke_all(connection, volunteer_id)


async def remove_submitter(connection: Connection, who: str) -> None:
    """Their tokens go, and their batches stay."""
    volunteer = await find_volunteer(connection, who)
    is_theirs = tables.submitters.c.volunteer_id == volunteer.id
    if not (await connection.execute(delete(tables.submitters).where(is_theirs))).rowcount:
        raise NotFoundError(f"{volunteer.email} is not a submitter")
    await tokens.revoke_all(connection, volunteer.id)


async def list_submitters(
    connection: Connection, only_id: int | None = None
) -> list[SubmitterView]:
    names = dict((await connection.execute(select(tables.apps.c.id, tables.apps.c.name))).all())
    query = select(tables.submitters, tables.volunteers.c.email).join(tables.volunteers)
    if only_id is not None:
        query = query.where(tables.submitters.c.volunteer_id == only_id)
    return [
        SubmitterView(
            id=row.volunteer_id,
            email=row.email,
            apps=[names[app_id] for app_id in row.app_ids],
            max_jobs=row.max_jobs,
            max_storage=row.max_storage,
        )
        for row in await connection.execute(query.order_by(tables.volunteers.c.email))
    ]


async def create_token(
    connection: Connection, wanted: TokenRequest, caller: Caller, now: datetime
) -> NewToken:
    holder = await find_volunteer(connection, wanted.holder or str(caller.id))
    is_submitter = exists().where(tables.submitters.c.volunteer_id == holder.id)
    if not holder.is_admin and not await connection.scalar(select(is_submitter)):
        raise MingaError(f"{holder.email} is not a submitter; give them that role first")
    if wanted.scope == "admin" and not holder.is_admin:
        raise MingaError(f"{holder.email} is not an admin; give the scope read or submit")
    held = select(func.count()).where(tables.tokens.c.volunteer_id == holder.id)
    if (await connection.execute(held)).scalar_one() >= MAX_TOKENS:
        raise MingaError(f"{holder.email} has {MAX_TOKENS} tokens; revoke some")
    expires_at = now + timedelta(seconds=wanted.expires_after) if wanted.expires_after else None
    token_id, token = await tokens.issue(
        connection, holder.id, wanted.name, wanted.scope, expires_at
    )
    return NewToken(id=token_id, token=token)


def _may_manage(caller: Caller) -> ColumnElement[bool]:
    return true() if caller.may("admin") else tables.tokens.c.volunteer_id == caller.id


async def list_tokens(connection: Connection, caller: Caller) -> list[TokenView]:
    query = select(tables.tokens, tables.volunteers.c.email.label("holder")).join(tables.volunteers)
    rows = await connection.execute(query.where(_may_manage(caller)).order_by(tables.tokens.c.id))
    return [TokenView(**row._asdict()) for row in rows]


async def revoke_token(connection: Connection, token_id: int, caller: Caller) -> None:
    columns = tables.tokens.c
    lasting = select(columns.id).where(columns.scope == "admin", columns.expires_at.is_(None))
    if (await connection.scalars(lasting.with_for_update())).all() == [token_id] and caller.may(
        "admin"
    ):
        raise MingaError("that is the last admin token that never expires; create another first")
    gone = delete(tables.tokens).where(columns.id == token_id, _may_manage(caller))
    if not (scope := await connection.scalar(gone.returning(columns.scope))):
        raise NotFoundError(f"there is no token {token_id}; `minga token list` shows them")
    caller.require(scope)
