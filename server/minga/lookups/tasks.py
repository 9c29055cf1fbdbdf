"""The tasks of some hosts, newest first, and how a host has done with each version."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import text

from minga.apps.manifest import version_label
from minga.credit.records import daily_quota
from minga.db.engine import Connection
from minga.db.states import IS_PAST
from minga.dispatch.host import Standing, quota_day, read_sent_today
from minga.protocol.names import task_name, workunit_name

MAX_HOSTS = 50
CURSOR = r"^([0-9]{1,17}-[0-9]{1,18}-[0-9]{1,4})?$"

_EPOCH, _TICK = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_NEWEST_FIRST = "ORDER BY sent_at DESC, job_id DESC, attempt DESC LIMIT :limit"
_OF_THE_HOST = """
    SELECT job_id, attempt, host_id, version_id, state, sent_at, deadline_at, reported_at,
        elapsed_time, cpu_time, exit_status, CASE WHEN :with_logs THEN stderr END AS stderr
    FROM tasks WHERE host_id = host.id AND sent_at <= :sent_at
        AND (sent_at, job_id, attempt) < (:sent_at, :job_id, :attempt)
"""
_TASKS = text(f"""
    SELECT task.*, version.*, (SELECT name FROM jobs WHERE id = job_id) AS job,
        (SELECT credit FROM grants WHERE job_id = task.job_id AND attempt = task.attempt)
    FROM (
        SELECT own.* FROM unnest(CAST(:hosts AS integer[])) host(id), LATERAL (
            ({_OF_THE_HOST} AND state = 'running' {_NEWEST_FIRST})
            UNION ALL ({_OF_THE_HOST} AND {IS_PAST} {_NEWEST_FIRST})
        ) own {_NEWEST_FIRST}
    ) task, LATERAL (
        SELECT number, platform, plan_class, apps.name AS app
        FROM versions JOIN apps ON apps.id = app_id WHERE versions.id = version_id LIMIT 1
    ) version {_NEWEST_FIRST}
""")
_LAST_SEEN = text(f"""
    SELECT id FROM hosts WHERE volunteer_id = :id ORDER BY seen_at DESC LIMIT {MAX_HOSTS}
""")
_RECORDS = text("""
    SELECT track_records.*, apps.name AS app, number, platform, plan_class, resource
    FROM track_records JOIN versions ON versions.id = version_id JOIN apps ON apps.id = app_id
    WHERE host_id = :id ORDER BY app, number DESC, plan_class
""")


async def hosts_seen_last(connection: Connection, owner_id: int) -> list[int]:
    return list(await connection.scalars(_LAST_SEEN, {"id": owner_id}))


async def tasks_of(
    connection: Connection,
    hosts: Collection[int],
    before: str,
    limit: int,
    *,
    with_logs: bool = False,
) -> list[dict[str, Any]]:
    """`before` is empty, or the `cursor` of one of them."""
    ticks, job_id, attempt = map(int, (before or f"{10**17}-0-0").split("-"))
    asked = {"sent_at": _EPOCH + ticks * _TICK, "job_id": job_id, "attempt": attempt}
    more = {"hosts": list(hosts), "limit": limit, "with_logs": with_logs}
    found = []
    for row in await connection.execute(_TASKS, asked | more):
        task = row._asdict()
        task["name"] = task_name(workunit_name(task.pop("job"), row.job_id), row.attempt)
        task["version"] = version_label(*map(task.pop, ("number", "platform", "plan_class")))
        task["cursor"] = f"{(row.sent_at - _EPOCH) // _TICK}-{row.job_id}-{row.attempt}"
        found.append(task)
    return found


async def track_records(
    connection: Connection, host: Any, base_quota: int, now: datetime
) -> list[dict[str, Any]]:
    """`quota` is for each device, and None if there is none."""
    sent = read_sent_today(host.sent_today, quota_day(host.id, now.timestamp()))
    return [
        {
            "version": f"{row.app} {version_label(row.number, row.platform, row.plan_class)}",
            "sent_today": sent.get(row.version_id, 0),
            "quota": daily_quota(base_quota, row.quota_change) if base_quota else None,
            "speed": 1 / row.pace_mean if row.pace_mean else None,
            "standing": Standing(
                row.pace_samples,
                row.pace_mean,
                row.quota_change,
                row.valid_streak,
                row.start_failures,
            ),
        }
        for row in await connection.execute(_RECORDS, {"id": host.id})
    ]
