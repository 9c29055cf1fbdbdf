"""Grants credit, and keeps the totals and statistics that follow from it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import text

from minga.credit.averages import Average, Credit
from minga.credit.claims import CREDIT_PER_FLOP, Effort, claim, job_credit, learn
from minga.credit.records import TrackRecord
from minga.credit.scales import VersionStats
from minga.db.engine import Connection
from minga.db.locks import Lock, acquire
from minga.db.rows import Rows
from minga.protocol.names import TaskKey
from minga.protocol.resources import ANONYMOUS_PLATFORM


@dataclass(frozen=True, slots=True)
class Work:
    """An ended task, and who did it."""

    key: TaskKey
    host_id: int
    volunteer_id: int
    version_id: int
    effort: Effort


@dataclass(frozen=True, slots=True)
class Award:
    """Tasks of one job that have just been found valid."""

    tasks: Sequence[Work]
    going_rate: float | None
    """What the job's earlier valid tasks got, if it has any."""


_VERSIONS = text(f"""
    SELECT id, resource <> 'cpu', pfc_samples, pfc_mean, pfc_scale,
        platform = '{ANONYMOUS_PLATFORM}', (SELECT min_avg_pfc FROM apps WHERE id = app_id)
    FROM versions WHERE id = ANY(:ids)
""")
_RECORDS = text("""
    SELECT host_id, version_id, pfc_samples, pfc_mean, pace_samples, pace_mean,
        quota_change, valid_streak
    FROM track_records WHERE host_id = ANY(:ids)
""")
_GRANTS = Rows("granted", "job_id bigint, attempt smallint, credit float8, claim float8")
_STATS = Rows("stats", "id integer, samples bigint, mean float8")
_NEW_RECORDS = Rows(
    "record",
    """host_id integer, version_id integer, pfc_samples bigint, pfc_mean float8,
    pace_samples bigint, pace_mean float8, quota_change integer, valid_streak integer""",
)
_SAVE = text(f"""
    WITH grants AS (
        INSERT INTO grants ({_GRANTS.columns}, granted_at) SELECT granted.*, :now FROM {_GRANTS}
    ), stats AS (
        UPDATE versions SET pfc_samples = stats.samples, pfc_mean = stats.mean
        FROM {_STATS} WHERE versions.id = stats.id
    )
    INSERT INTO track_records ({_NEW_RECORDS.columns}) SELECT * FROM {_NEW_RECORDS}
    ON CONFLICT (host_id, version_id) DO UPDATE SET
        (pfc_samples, pfc_mean, pace_samples, pace_mean, quota_change, valid_streak) = (
            excluded.pfc_samples, excluded.pfc_mean, excluded.pace_samples, excluded.pace_mean,
            excluded.quota_change, excluded.valid_streak
        )
""")
_TOTALS = Rows("credit", "id integer, total float8, recent float8, updated_at timestamptz")


async def settle(
    connection: Connection,
    awards: Sequence[Award],
    failures: Sequence[Work],
    base_quota: int,
    now: datetime,
) -> None:
    """Credit the valid tasks, and count the failed ones against their hosts.

    Every job touches the same few version rows, so one lock covers all that follows in the
    transaction. That makes the order of its row locks irrelevant.
    """
    await acquire(connection, Lock.CREDIT)
    valid = [work for award in awards for work in award.tasks]
    if not (ended := [*valid, *failures]):
        return
    stats, min_avg_pfc = await _load_versions(connection, {work.version_id for work in valid})
    records = await _load_records(connection, {(work.host_id, work.version_id) for work in ended})

    for work in failures:
        records[work.host_id, work.version_id].note_failure(base_quota)
    grants = []
    by_host: defaultdict[int, float] = defaultdict(float)
    by_volunteer: defaultdict[int, float] = defaultdict(float)
    for award in awards:
        first = award.tasks[0]
        norm = min_avg_pfc[first.version_id]
        claims = [
            claim(w.effort, stats[w.version_id], records[w.host_id, w.version_id].pfc, norm)
            for w in award.tasks
        ]
        credit = award.going_rate
        if credit is None:
            credit = job_credit(claims, anchor=first.effort.estimate * norm)
        for work, own in zip(award.tasks, claims, strict=True):
            record = records[work.host_id, work.version_id]
            learn(work.effort, stats[work.version_id], record)
            record.note_valid(base_quota)
            grants.append((*work.key, credit, own.flops * CREDIT_PER_FLOP))
            by_host[work.host_id] += credit
            by_volunteer[work.volunteer_id] += credit

    await connection.execute(
        _SAVE,
        _GRANTS.bind(grants)
        | _STATS.bind((version.id, *version.pfc) for version in stats.values())
        | _NEW_RECORDS.bind(
            (*key, *record.pfc, *record.pace, record.quota_change, record.valid_streak)
            for key, record in records.items()
        )
        | {"now": now},
    )
    await _add_to_totals(connection, "host_credit", by_host, now)
    await _add_to_totals(connection, "volunteer_credit", by_volunteer, now)


async def _load_versions(
    connection: Connection, ids: Collection[int]
) -> tuple[dict[int, VersionStats], dict[int, float]]:
    stats, min_avg_pfc = {}, {}
    rows = await connection.execute(_VERSIONS, {"ids": list(ids)})
    for version_id, is_gpu, samples, mean, scale, is_anonymous, norm in rows:
        pfc = Average(samples, mean)
        stats[version_id] = VersionStats(version_id, is_gpu, pfc, scale, is_anonymous)
        min_avg_pfc[version_id] = norm
    return stats, min_avg_pfc


async def _load_records(
    connection: Connection, keys: Collection[tuple[int, int]]
) -> dict[tuple[int, int], TrackRecord]:
    records = {key: TrackRecord() for key in keys}
    for row in await connection.execute(_RECORDS, {"ids": list({host for host, _ in keys})}):
        if (key := (row[0], row[1])) in records:
            records[key] = TrackRecord(Average(*row[2:4]), Average(*row[4:6]), *row[6:])
    return records


async def _add_to_totals(
    connection: Connection, table: str, earned: dict[int, float], now: datetime
) -> None:
    if not earned:
        return
    load = text(f"SELECT {_TOTALS.columns} FROM {table} WHERE id = ANY(:ids)")
    before = {
        row[0]: Credit(*row[1:]) for row in await connection.execute(load, {"ids": [*earned]})
    }
    nothing = Credit(0.0, 0.0, now)
    save = text(f"""
        INSERT INTO {table} ({_TOTALS.columns}) SELECT * FROM {_TOTALS}
        ON CONFLICT (id) DO UPDATE SET
            total = excluded.total, recent = excluded.recent, updated_at = excluded.updated_at
    """)
    after = ((key, *before.get(key, nothing).add(credit, now)) for key, credit in earned.items())
    await connection.execute(save, _TOTALS.bind(after))
