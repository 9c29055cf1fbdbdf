"""Finding, listing, trusting, blocking and resetting hosts."""

from datetime import datetime
from typing import Any

from sqlalchemy import Row, func, select, update

from minga.accounts.hosts import set_trusted
from minga.accounts.ids import id_in
from minga.accounts.preferences import Venue
from minga.actions.changes import Changes, changed_settings
from minga.apps.fields import Strict
from minga.db.engine import Connection
from minga.db.locks import Lock, acquire
from minga.db.states import CreditOwner
from minga.db.tables import credit_totals, host_profiles, hosts, track_records, volunteers
from minga.errors import NotFoundError
from minga.jobs.views import HostView
from minga.results.reviews import reconsider_host


class _HostSettings(Strict):
    venue: Venue = ""
    blocked: bool = False


async def find_host(connection: Connection, host_id: str, owner_id: int | None = None) -> Row[Any]:
    is_it = hosts.c.id == id_in(host_id)
    host = (await connection.execute(select(hosts).where(is_it))).first()
    if not host or owner_id not in (None, host.volunteer_id):
        raise NotFoundError(f"there is no host with the id {host_id!r}")
    return host


async def steer_host(
    connection: Connection, host_id: str, changes: Changes, owner_id: int | None = None
) -> Changes:
    host = await find_host(connection, host_id, owner_id)
    current = {"venue": host.venue, "blocked": host.is_blocked}
    settings = changed_settings(_HostSettings, current, changes).model_dump()
    # Only those, so that an owner who sets a venue cannot undo a block made meanwhile.
    if values := {key.replace("blocked", "is_blocked"): settings[key] for key in changes}:
        await connection.execute(update(hosts).where(hosts.c.id == host.id).values(values))
    return settings


async def list_hosts(connection: Connection, after: int, limit: int) -> list[HostView]:
    is_its_credit = (credit_totals.c.owner == CreditOwner.HOST) & (credit_totals.c.id == hosts.c.id)
    credit = select(credit_totals.c.total).where(is_its_credit).scalar_subquery()
    profile = select(host_profiles.c.profile).where(host_profiles.c.host_id == hosts.c.id)
    # As joins, these two would be read from their start for each page.
    rows = await connection.execute(
        select(
            hosts,
            profile.scalar_subquery().label("profile"),
            volunteers.c.name.label("volunteer"),
            volunteers.c.team,
            func.coalesce(credit, 0.0).label("credit"),
        )
        .select_from(hosts.join(volunteers))
        .where(hosts.c.id > after)
        .order_by(hosts.c.id)
        .limit(limit)
    )
    return [
        HostView(
            name=host["profile"]["name"],
            platform=host["profile"]["platforms"][0],
            cpus=host["profile"]["cpus"],
            gpus=[f"{gpu['count']} x {gpu['model']}" for gpu in host["profile"]["gpus"]],
            **host,
        )
        for host in rows.mappings()
    ]


async def trust_host(
    connection: Connection, host_id: int, now: datetime, *, is_trusted: bool
) -> None:
    """This applies to the host's unconfirmed results too. Accepted ones stay accepted."""
    await set_trusted(connection, host_id, is_trusted=is_trusted)
    await reconsider_host(connection, host_id, now)


async def reset_host(connection: Connection, host_id: int) -> None:
    await find_host(connection, str(host_id))
    await acquire(connection, Lock.CREDIT)
    restored = func.greatest(track_records.c.quota_change, 0)
    change = update(track_records).where(track_records.c.host_id == host_id)
    await connection.execute(change.values(start_failures=0, quota_change=restored))
