"""What takes a volunteer's password: changing it, replacing keys, and erasing the account."""

import re
from datetime import datetime

from sqlalchemy import text

from minga.accounts import passwords, sessions, teams, tokens, volunteers
from minga.accounts.attempts import Origin
from minga.accounts.consent import set_exported
from minga.accounts.credentials import holds_role, set_credentials
from minga.accounts.volunteers import Volunteer
from minga.db.engine import Connection, Engine
from minga.db.states import IS_PAST
from minga.errors import ForbiddenError

_BLANK = {
    **dict.fromkeys(("password_hash", "cpid", "venue", "country", "url"), ""),
    **dict.fromkeys(("preferences", "computing", "signup_network", "accepted_terms_at")),
    **dict.fromkeys(("shows_hosts", "is_confirmed", "has_trusted_hosts"), False),
    "name": "Erased",
}
_THEIR_HOSTS = "ANY(ARRAY(SELECT id FROM hosts WHERE volunteer_id = :id))"
# An open job still needs its tasks' networks, for the rule of one vote from each.
_SLOW_ERASING = [
    f"""
    UPDATE tasks SET stderr = NULL, (sent_to, reported_from) = (
        SELECT sent_to, reported_from FROM jobs WHERE id = job_id AND jobs.state = 'open'
    ) WHERE host_id = {_THEIR_HOSTS} AND {IS_PAST}
    """,
    """
    DELETE FROM trickles WHERE :id = (
        SELECT volunteer_id FROM tasks WHERE job_id = trickles.job_id AND attempt = trickles.attempt
    )
    """,
    "UPDATE audit SET what = regexp_replace(what, :email, '(erased)', 'gi') WHERE what ~* :email",
]
_QUICK_ERASING = [
    """
    UPDATE hosts SET cpid = '', network = NULL, venue = '' WHERE id IN (
        SELECT id FROM hosts WHERE volunteer_id = :id ORDER BY id FOR NO KEY UPDATE
    )
    """,
    f"""
    UPDATE host_profiles SET profile = profile || jsonb_build_object(
        'name', '', 'os_version', '', 'cpu_model', '', 'cpu_features', '', 'keywords', NULL,
        'own_versions', jsonb_build_array(), 'distros', jsonb_build_array()
    ) WHERE host_id = {_THEIR_HOSTS}
    """,
    "DELETE FROM credit_days WHERE owner = 'volunteer' AND id = :id",
    "UPDATE teams SET description = '', url = '' WHERE founder_id = :id",
]


async def prove(engine: Engine, email: str, password: str, origin: Origin) -> Volunteer:
    return await volunteers.log_in(engine, email, passwords.client_digest(password, email), origin)


async def change_log_in(engine: Engine, who: Volunteer, email: str, password: str) -> None:
    email = volunteers.clean_email(email)
    password_hash = await passwords.hash_digest(passwords.new_digest(password, email))
    async with engine.begin() as connection:
        await set_credentials(connection, who, email, password_hash)


async def reset_password(
    engine: Engine, who: Volunteer, password: str, *, revokes_tokens: bool
) -> None:
    """Through a link, which shows that the account is theirs."""
    password_hash = await passwords.hash_digest(passwords.new_digest(password, who.email))
    async with engine.begin() as connection:
        await set_credentials(connection, who, who.email, password_hash, is_confirmed=True)
        if revokes_tokens:
            # The commands on the server need the first, and no page has ever shown it.
            await tokens.revoke_all(connection, who.id, but_first=True)


async def replace_keys(engine: Engine, who: Volunteer) -> None:
    async with engine.begin() as connection:
        await volunteers.change(connection, who.id, **volunteers.new_keys(who.id))


async def erase(engine: Engine, who: Volunteer, now: datetime) -> None:
    """Results and credit stay, under an id that no longer leads to anyone."""
    who_it_is = {"id": who.id, "email": rf"(?<![^\s,=]){re.escape(who.email)}(?!\.?[\w@-])"}

    async def run(connection: Connection, statements: list[str]) -> None:
        if await holds_role(connection, who.id):
            raise ForbiddenError("ask an admin to take your role away first")
        for statement in statements:
            await connection.execute(text(statement), who_it_is)

    # Scheduler calls wait for as long as the hosts are locked.
    async with engine.begin() as connection:
        await run(connection, _SLOW_ERASING)
    async with engine.begin() as connection:
        await set_exported(connection, who.id, now, is_exported=False)
        await run(connection, _QUICK_ERASING)
        await sessions.end_all(connection, who.id)
        await teams.move(connection, who.id, None)
        # No address has a blank, so nobody can have taken this one.
        gone = _BLANK | volunteers.new_keys(who.id) | {"email": f"erased {who.id}"}
        await volunteers.change(connection, who.id, **gone, erased_at=now)
