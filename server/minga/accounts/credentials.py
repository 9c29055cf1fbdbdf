"""Changes an account's email address and password."""

from sqlalchemy import exc, exists, select

from minga.accounts import sessions, volunteers
from minga.accounts.volunteers import Volunteer
from minga.db import tables
from minga.db.engine import Connection
from minga.errors import ForbiddenError, MingaError
from minga.protocol.accounts import AccountError, AccountFault


async def holds_role(connection: Connection, volunteer_id: int) -> bool:
    """Locks the account, so that the answer stands until the transaction ends."""
    is_it = tables.volunteers.c.id == volunteer_id
    is_admin = select(tables.volunteers.c.is_admin).where(is_it).with_for_update(key_share=True)
    is_submitter = select(exists().where(tables.submitters.c.volunteer_id == volunteer_id))
    return bool(await connection.scalar(is_admin) or await connection.scalar(is_submitter))


async def set_credentials(
    connection: Connection,
    who: Volunteer,
    email: str,
    password_hash: str,
    *,
    is_confirmed: bool | None = None,
) -> None:
    """Every browser is logged out. The keys stay, so no host loses its work."""
    has_role = await holds_role(connection, who.id)
    now_is = await volunteers.by_id(connection, who.id)
    if not now_is or now_is.password_hash != who.password_hash:
        raise MingaError("the password was changed meanwhile; try again")
    # Roles are granted by address, so one that is taken up unchecked must not come with a role.
    if has_role and email != who.email and not (now_is.is_admin and now_is.is_confirmed):
        raise ForbiddenError(
            "this account holds a role; ask an admin to give it to the new address"
        )
    values: dict[str, object] = {"email": email, "password_hash": password_hash}
    if is_confirmed is not None:
        values["is_confirmed"] = is_confirmed
    elif email != who.email and not has_role:
        values["is_confirmed"] = False
    try:
        await volunteers.change(connection, who.id, **values)
    except exc.IntegrityError:
        problem = "that email address has an account already"
        raise AccountError(AccountFault.ADDRESS_TAKEN, problem) from None
    await sessions.end_all(connection, who.id)
