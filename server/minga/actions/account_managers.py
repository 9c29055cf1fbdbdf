"""What an account manager can change with a volunteer's account key."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime

from sqlalchemy import select

from minga.accounts import passwords, volunteers
from minga.accounts.attempts import Origin, count_attempt
from minga.accounts.credentials import holds_role, set_credentials
from minga.accounts.volunteers import Volunteer
from minga.actions.people import change_profile
from minga.actions.preferences import save_computing, save_preferences
from minga.actions.teams import join_team
from minga.db.engine import Connection, Engine
from minga.db.tables import apps
from minga.errors import ForbiddenError, MingaError
from minga.protocol.accounts import AccountError, AccountFault, read_id
from minga.protocol.preferences import parse_computing_preferences, parse_project_preferences
from minga.protocol.request import MalformedRequestError

_PROFILE = {name: name for name in ("name", "country", "url", "venue")} | {
    "show_hosts": "shows_hosts"
}


@contextmanager
def _reading(field: str) -> Iterator[None]:
    try:
        yield
    except (MalformedRequestError, MingaError) as error:
        raise AccountError(AccountFault.BAD_XML, f"{field}: {error}") from None


async def set_info(
    engine: Engine, who: Volunteer, given: Mapping[str, str], origin: Origin
) -> None:
    """All or nothing. An empty value changes nothing, as managers send every field."""
    now = origin.now
    given = {key: value for key, value in given.items() if value}
    email = volunteers.clean_email(given.get("email_addr", who.email))
    digest = given.get("password_hash", "")
    if email != who.email and not digest:
        raise MingaError("a new email_addr needs a password_hash, which is made from it")
    if digest:
        await count_attempt(engine, f"new log-in {who.id}", origin, origin.failed_logins)
    password_hash = digest and await passwords.hash_digest(digest)
    async with engine.begin() as connection:
        profile = {key: given[name] for name, key in _PROFILE.items() if name in given}
        # A manager sends one name to every project, and a refusal would undo all the rest.
        if volunteers.is_reserved(profile.get("name", "")):
            del profile["name"]
        if given.get("consent_name") == "STATSEXPORT":
            profile["allows_export"] = given.get("consent_flag", "0")
        await change_profile(connection, who.id, profile, now)
        if given.get("consent_name") == "ENROLL" and given.get("consent_flag") == "1":
            await volunteers.change(connection, who.id, accepted_terms_at=now)
        if "teamid" in given:
            await join_team(connection, who.id, read_id(given["teamid"]))
        await _set_preferences(connection, who.id, given, now)
        if password_hash:
            if await holds_role(connection, who.id):
                raise ForbiddenError("this account holds a role, so its log-in is set on the site")
            # Or whoever had read the key could take the account back after its recovery.
            if who.is_confirmed:
                raise ForbiddenError("this account's password was reset, so it is set on the site")
            await set_credentials(connection, who, email, password_hash)


async def _set_preferences(
    connection: Connection, volunteer_id: int, given: Mapping[str, str], now: datetime
) -> None:
    if xml := given.get("project_prefs"):
        names = dict((await connection.execute(select(apps.c.id, apps.c.name))).all())
        with _reading("project_prefs"):
            await save_preferences(connection, volunteer_id, parse_project_preferences(xml, names))
    if xml := given.get("global_prefs"):
        with _reading("global_prefs"):
            await save_computing(connection, volunteer_id, parse_computing_preferences(xml), now)
