"""Which record a calling host has."""

from dataclasses import dataclass
from zlib import crc32

import orjson
from sqlalchemy import insert, select, text, update

from minga.accounts.volunteers import by_scheduler_key
from minga.db.engine import Connection
from minga.db.locks import Lock, acquire
from minga.db.rows import Rows
from minga.db.tables import host_profiles, hosts
from minga.errors import NotFoundError
from minga.protocol.request import Profile, SchedulerRequest

UNCONFIRMED = -1
"""The sequence number of a host that has yet to call under the id it was given."""

_PROFILES = Rows("new", "host_id integer, profile text")
_SAVE_PROFILES = text(f"""
    INSERT INTO host_profiles SELECT host_id, CAST(profile AS jsonb) FROM {_PROFILES}
    ON CONFLICT (host_id) DO UPDATE SET profile = excluded.profile
""")


@dataclass(frozen=True)
class Enrolment:
    host_id: int
    is_copy: bool
    """The caller's data folder was copied or restored, and its old id stays with the original."""


def profile_checksum(profile: Profile) -> int:
    return crc32(orjson.dumps(profile))


async def save_profiles(connection: Connection, profiles: dict[int, Profile]) -> None:
    rows = ((host_id, orjson.dumps(profile).decode()) for host_id, profile in profiles.items())
    await connection.execute(_SAVE_PROFILES, _PROFILES.bind(rows))


async def enrol(connection: Connection, request: SchedulerRequest) -> Enrolment | None:
    """Find or make the record of a host that cannot use the id it gave. None for an unknown key."""
    if not (volunteer := await by_scheduler_key(connection, request.key)):
        return None
    await acquire(connection, Lock.ENROLMENT, str(volunteer.id))
    is_owned = hosts.c.volunteer_id == volunteer.id
    claimed = select(hosts.c.id).where(is_owned, hosts.c.id == request.host_id)
    is_copy = await connection.scalar(claimed) is not None

    # A client comes back without its id after a lost reply, or when it attaches again.
    stored, profile = host_profiles.c.profile, request.profile
    alike = (
        select(hosts.c.id)
        .join(host_profiles)
        .where(
            is_owned,
            hosts.c.cpid == request.host_cpid,
            stored["name"].astext == profile.name,
            stored["cpu_model"].astext == profile.cpu_model,
            stored["os_name"].astext == profile.os_name,
        )
        .order_by(hosts.c.id.desc())
    )
    if is_copy:
        alike = alike.where(hosts.c.seqno == UNCONFIRMED)
    if host_id := await connection.scalar(alike.limit(1)):
        return Enrolment(host_id, is_copy)

    new_host = insert(hosts).values(
        volunteer_id=volunteer.id,
        cpid=request.host_cpid,
        is_trusted=volunteer.has_trusted_hosts,
        venue=volunteer.venue,
        profile_checksum=profile_checksum(profile),
    )
    host_id = (await connection.execute(new_host.returning(hosts.c.id))).scalar_one()
    await save_profiles(connection, {host_id: profile})
    return Enrolment(host_id, is_copy)


async def set_trusted(connection: Connection, host_id: int, *, is_trusted: bool) -> None:
    change = update(hosts).where(hosts.c.id == host_id).values(is_trusted=is_trusted)
    if not (await connection.execute(change)).rowcount:
        raise NotFoundError(f"there is no host {host_id}; `minga host list` shows them")
