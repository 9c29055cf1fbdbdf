"""Loads and saves the statistics that credit rests on. The caller holds the credit lock."""

from collections.abc import Collection, Mapping

from sqlalchemy import text

from minga.credit.averages import Average
from minga.credit.pricing import PriceList, RateKey
from minga.credit.records import TrackRecord
from minga.credit.scales import VersionStats
from minga.db.engine import Connection
from minga.db.rows import Rows, same
from minga.protocol.resources import ANONYMOUS_PLATFORM

Records = dict[tuple[int, int], TrackRecord]
"""By host and version."""

_VERSIONS = text(f"""
    SELECT apps.id, min_avg_pfc, is_pfc_assumed, version.* FROM apps, LATERAL (
        SELECT id, resource <> 'cpu', pfc_samples, pfc_mean, pfc_scale,
            platform = '{ANONYMOUS_PLATFORM}', cost_samples, cost_mean, peak_samples, peak_mean
        FROM versions WHERE app_id = apps.id OFFSET 0
    ) version
    WHERE apps.id = ANY(:ids)
""")
_RATE_KEYS = Rows("wanted", "app_id integer, batch_id integer, magnitude smallint")
_RATES = text(f"""
    SELECT DISTINCT found.* FROM {_RATE_KEYS}, LATERAL (
        (SELECT * FROM going_rates WHERE app_id = wanted.app_id ORDER BY number LIMIT 1)
        UNION ALL
        SELECT * FROM going_rates WHERE batch_id = wanted.batch_id AND magnitude = wanted.magnitude
    ) found
""")
_RECORDS = text("""
    SELECT host_id, version_id, pfc_samples, pfc_mean, pace_samples, pace_mean,
        quota_change, valid_streak, start_failures, peak_samples, peak_mean, delay_samples,
        delay_mean
    FROM track_records WHERE host_id = ANY(:ids)
""")
_STATS = Rows(
    "stats",
    """id integer, pfc_samples bigint, pfc_mean float8, cost_samples bigint, cost_mean float8,
    peak_samples bigint, peak_mean float8""",
)
_NEW_RATES = Rows(
    "rate",
    "app_id integer, batch_id integer, magnitude smallint, rate_samples bigint, rate_mean float8",
)
_NEW_RECORDS = Rows(
    "record",
    """host_id integer, version_id integer, pfc_samples bigint, pfc_mean float8,
    pace_samples bigint, pace_mean float8, quota_change integer, valid_streak integer,
    start_failures integer, peak_samples bigint, peak_mean float8, delay_samples bigint,
    delay_mean float8""",
)
_SAVE = text(f"""
    WITH stats AS (
        UPDATE versions SET pfc_samples = stats.pfc_samples, pfc_mean = stats.pfc_mean,
            cost_samples = stats.cost_samples, cost_mean = stats.cost_mean,
            peak_samples = stats.peak_samples, peak_mean = stats.peak_mean
        FROM {_STATS} WHERE {same("versions.id", "stats.id")}
    ), rates AS (
        INSERT INTO going_rates ({_NEW_RATES.columns}) SELECT * FROM {_NEW_RATES}
        ON CONFLICT (batch_id, magnitude) DO UPDATE
        SET rate_samples = excluded.rate_samples, rate_mean = excluded.rate_mean
    )
    INSERT INTO track_records ({_NEW_RECORDS.columns}) SELECT * FROM {_NEW_RECORDS}
    ON CONFLICT (host_id, version_id) DO UPDATE SET {_NEW_RECORDS.from_excluded()}
""")


async def load_price_lists(
    connection: Connection, wanted: Collection[tuple[int, RateKey]]
) -> dict[int, PriceList]:
    """For each app, with the going rates that are asked for."""
    lists: dict[int, PriceList] = {}
    if not wanted:
        return lists
    for row in await connection.execute(_VERSIONS, {"ids": list({app for app, _ in wanted})}):
        app_id, min_avg_pfc, is_assumed, version_id, is_gpu = row[:5]
        prices = lists.setdefault(app_id, PriceList({}, min_avg_pfc, is_assumed))
        pfc, cost, peak = Average(*row[5:7]), Average(*row[9:11]), Average(*row[11:13])
        prices.versions[version_id] = VersionStats(
            version_id, is_gpu, pfc, row[7], row[8], cost, peak
        )
    rates = await connection.execute(_RATES, _RATE_KEYS.bind((app, *key) for app, key in wanted))
    for rate in sorted(rates, key=lambda rate: rate.number):
        average = Average(rate.rate_samples, rate.rate_mean)
        lists[rate.app_id].rates[rate.batch_id, rate.magnitude] = average
    return lists


async def load_records(connection: Connection, keys: Collection[tuple[int, int]]) -> Records:
    records = {key: TrackRecord() for key in keys}
    rows = await connection.execute(_RECORDS, {"ids": list({host for host, _ in keys})})
    for row in rows.all():
        if (key := (row[0], row[1])) in records:
            records[key] = TrackRecord(
                Average(*row[2:4]),
                Average(*row[4:6]),
                row[6],
                row[7],
                row[8],
                Average(*row[9:11]),
                Average(*row[11:]),
            )
    return records


async def save(connection: Connection, lists: Mapping[int, PriceList], records: Records) -> None:
    used = {version_id for _, version_id in records}
    versions = (v for prices in lists.values() for v in prices.versions.values() if v.id in used)
    rates = (
        (app_id, *key, *rate) for app_id, each in lists.items() for key, rate in each.rates.items()
    )
    await connection.execute(
        _SAVE,
        _STATS.bind((v.id, *v.pfc, *v.cost, *v.peak) for v in versions)
        | _NEW_RATES.bind(rates)
        | _NEW_RECORDS.bind(
            (
                *key,
                *record.pfc,
                *record.pace,
                record.quota_change,
                record.valid_streak,
                record.start_failures,
                *record.peak,
                *record.delay,
            )
            for key, record in records.items()
        ),
    )
