"""Loads hosts' records: locked for their calls, or as they last were, for a plan on paper."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

import orjson
from pydantic import TypeAdapter
from sqlalchemy import TextClause, text

from minga.accounts.preferences import preferences_at
from minga.db.engine import Connection
from minga.db.rows import Rows
from minga.dispatch.host import Host, Standing, quota_day, read_sent_today
from minga.protocol.request import Availability, Demand, Profile
from minga.protocol.resources import Resource

IDLE_EXPECTED_FOR = timedelta(minutes=20)
"""A little longer than an idle host is asked to stay away."""


class StoredHost(NamedTuple):
    id: int
    volunteer_id: int
    is_trusted: bool
    seqno: int
    profile_checksum: int
    asked_at: float | None
    running_since: datetime | None
    sent_today: str
    created_at: float
    venue: str
    is_idle: bool
    has_mail: bool
    broadcasts_had: list[int] | None
    network: int | None
    account_key: str
    weak_key: str
    volunteer_name: str
    email: str
    volunteer_cpid: str
    volunteer_created_at: float
    team: str | None
    preferences: str | None
    computing: str | None
    team_id: int | None
    is_blocked: bool
    volunteer_credit: tuple[float, float, datetime] | None
    host_credit: tuple[float, float, datetime] | None
    standings: list[tuple[int, int, float, int, int, int, float]]

    def as_host(
        self,
        profile: Profile,
        availability: Availability,
        demands: dict[Resource, Demand],
        now: float,
    ) -> Host:
        return Host(
            self.id,
            self.volunteer_id,
            profile,
            availability,
            demands,
            self.is_trusted,
            self.team,
            preferences_at(self.preferences, self.venue),
            {row[0]: Standing(*row[1:]) for row in self.standings},
            read_sent_today(self.sent_today, quota_day(self.id, now)),
            self.network,
            self.is_blocked,
        )


class Absent(NamedTuple):
    """A host that is not calling. It has no demands until it is given some."""

    stored: StoredHost
    host: Host
    seen_at: datetime
    idle: dict[Resource, float]
    out_of: int
    """How many hosts met the same condition."""


_COLUMNS = """
    host.id, host.volunteer_id, host.is_trusted, host.seqno, host.profile_checksum,
    date_part('epoch', host.asked_at), host.running_since, host.sent_today,
    date_part('epoch', host.created_at), host.venue, host.is_idle, host.has_mail,
    host.broadcasts_had, host.network,
    volunteer.account_key, volunteer.weak_key, volunteer.name, volunteer.email, volunteer.cpid,
    date_part('epoch', volunteer.created_at), volunteer.team, volunteer.preferences,
    volunteer.computing,
    CASE WHEN team IS NOT NULL THEN (SELECT id FROM teams WHERE name = volunteer.team) END,
    host.is_blocked OR volunteer.is_blocked,
    (SELECT (total, recent, updated_at) FROM credit_totals
        WHERE owner = 'volunteer' AND id = host.volunteer_id),
    (SELECT (total, recent, updated_at) FROM credit_totals
        WHERE owner = 'host' AND id = host.id),
    ARRAY(
        SELECT (
            version_id, pace_samples, pace_mean, quota_change, valid_streak, start_failures,
            delay_mean
        ) FROM track_records WHERE host_id = host.id
    )
"""
_VOLUNTEER = "LATERAL (SELECT * FROM volunteers WHERE id = host.volunteer_id LIMIT 1) volunteer"
_LOCK = text(f"""
    SELECT {_COLUMNS}
    FROM (SELECT * FROM hosts WHERE id = ANY(:ids) ORDER BY id FOR NO KEY UPDATE) host, {_VOLUNTEER}
""")


def _absent(chosen: str) -> TextClause:
    return text(f"""
        SELECT {_COLUMNS},
            (SELECT CAST(profile AS text) FROM host_profiles WHERE host_id = host.id),
            on_frac, active_frac, gpu_active_frac, usable_disk, seen_at, chosen.idle, chosen.out_of
        FROM ({chosen} LIMIT :limit) chosen(id, idle, out_of),
            LATERAL (SELECT * FROM hosts WHERE id = chosen.id LIMIT 1) host, {_VOLUNTEER}
    """)


_IS_EXPECTED = "expected_until > :now AND host_id <> ALL(:calling)"
_IDLE = _absent(f"""
    SELECT host_id, devices, (
        SELECT count(*) FROM (SELECT FROM idle_hosts WHERE {_IS_EXPECTED} LIMIT 20000) counted
    ) FROM idle_hosts WHERE {_IS_EXPECTED} ORDER BY expected_until DESC
""")
_ACTIVE = _absent("""
    SELECT id, CAST('{}' AS jsonb), count(*) OVER () FROM hosts WHERE seen_at > :since
    ORDER BY id = :first DESC, seen_at DESC
""")
_SAMPLE = _absent("""
    SELECT id, CAST('{}' AS jsonb), count(*) OVER () FROM hosts WHERE seen_at > :since
    ORDER BY random()
""")
_NAMED = _absent("SELECT id, CAST('{}' AS jsonb), 1 FROM hosts WHERE id = ANY(:ids)")
_PROFILE = TypeAdapter(Profile)

_IDLE_ROWS = Rows("idle", "host_id integer, devices text")
_SAVE_IDLE = text(f"""
    WITH busy AS (DELETE FROM idle_hosts WHERE host_id = ANY(:busy))
    INSERT INTO idle_hosts SELECT host_id, CAST(devices AS jsonb), :until FROM {_IDLE_ROWS}
    ON CONFLICT (host_id) DO UPDATE
    SET devices = excluded.devices, expected_until = excluded.expected_until
""")


async def lock_hosts(connection: Connection, ids: list[int]) -> dict[int, StoredHost]:
    rows = await connection.execute(_LOCK, {"ids": ids})
    return {row[0]: StoredHost(*row) for row in rows.all()}


async def _load(
    connection: Connection, query: TextClause, now: datetime, **values: object
) -> list[Absent]:
    found = []
    for row in await connection.execute(query, values | {"now": now}):
        profile, *fractions, seen_at, idle, out_of = row[len(StoredHost._fields) :]
        stored = StoredHost(*row[: len(StoredHost._fields)])
        facts = _PROFILE.validate_json(profile), Availability(*fractions)
        devices = {Resource(name): count for name, count in idle.items()}
        found.append(
            Absent(stored, stored.as_host(*facts, {}, now.timestamp()), seen_at, devices, out_of)
        )
    return found


async def idle_hosts(
    connection: Connection, calling: Collection[int], now: datetime, limit: int
) -> list[Absent]:
    return await _load(connection, _IDLE, now, calling=list(calling), limit=limit)


async def active_hosts(
    connection: Connection, since: datetime, now: datetime, limit: int, first: int
) -> list[Absent]:
    """The most recently seen, after the one to put first."""
    return await _load(connection, _ACTIVE, now, since=since, limit=limit, first=first)


async def sample_of_hosts(
    connection: Connection, since: datetime, now: datetime, limit: int
) -> list[Absent]:
    return await _load(connection, _SAMPLE, now, since=since, limit=limit)


async def named_hosts(connection: Connection, ids: Collection[int], now: datetime) -> list[Absent]:
    return await _load(connection, _NAMED, now, ids=list(ids), limit=len(ids))


async def save_idle(
    connection: Connection, devices: Mapping[int, dict[Resource, float]], now: datetime
) -> None:
    options = orjson.OPT_NON_STR_KEYS
    rows = (
        (host, orjson.dumps(idle, option=options).decode())
        for host, idle in devices.items()
        if idle
    )
    busy = [host for host, idle in devices.items() if not idle]
    await connection.execute(
        _SAVE_IDLE, _IDLE_ROWS.bind(rows) | {"busy": busy, "until": now + IDLE_EXPECTED_FOR}
    )
