"""Looks for what an admin should hear of. Each finding rests on several volunteers."""

from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import text

from minga.apps.manifest import version_label
from minga.db.engine import Connection
from minga.insight.polls import ENOUGH_VOICES
from minga.insight.version_report import version_report
from minga.units import HOUR, show_duration

RECENT = timedelta(days=1)
IDLE_CPU = 0.05
SLOWER = 1.25
STALLED_AFTER = HOUR
ODD_SHARE, ODD_FACTOR = 0.2, 4


class Symptom(NamedTuple):
    kind: str
    subject: str
    message: str


_VERSION = "apps.name AS app, number, platform, plan_class"
_RECENT_TALLIES = """
    tallies JOIN versions ON versions.id = version_id JOIN apps ON apps.id = app_id
    WHERE updated_at > :since
"""
_IDLE = text(f"""
    SELECT (SELECT name FROM batches WHERE id = batch_id),
        percentile_disc(0.5) WITHIN GROUP (ORDER BY use) AS use
    FROM (
        SELECT batch_id, sum(cpu_time) / sum(core_time) AS use FROM {_RECENT_TALLIES}
            AND resource = 'cpu' AND core_time > 10 * valid
            AND manifest -> 'non_cpu_intensive' = 'false'
        GROUP BY batch_id, volunteer_id
    ) each GROUP BY batch_id
    HAVING count(*) >= {ENOUGH_VOICES} AND avg(CAST(use < {IDLE_CPU} AS integer)) > 0.5
""")
_FAILING = text(f"""
    SELECT {_VERSION}, count(*) FILTER (WHERE fails), count(*) FROM (
        SELECT version_id, sum(errors) > sum(valid) AS fails FROM {_RECENT_TALLIES}
            AND stage IN ('live', 'beta') AND errors + valid > 0
        GROUP BY version_id, volunteer_id
    ) each JOIN versions ON versions.id = version_id JOIN apps ON apps.id = app_id
    GROUP BY apps.id, versions.id
    HAVING count(*) FILTER (WHERE fails) >= greatest({ENOUGH_VOICES}, count(*) / 2.0)
""")
_PAUSED = text(f"""
    SELECT {_VERSION} FROM versions JOIN apps ON apps.id = app_id WHERE stage = 'paused' AND (
        SELECT max(number) FROM versions newer WHERE (app_id, platform, plan_class)
            = (versions.app_id, versions.platform, versions.plan_class)
    ) = number
""")
_ODD = text(f"""
    SELECT app, kind, name, wrong, (all_wrong - wrong * voices) / (all_voices - voices)
    FROM (
        SELECT app, kind, name, avg(wrong) AS wrong, count(*) AS voices,
            count(*) FILTER (WHERE wrong > 0) AS wrong_voices,
            sum(sum(wrong)) OVER (PARTITION BY app, kind) AS all_wrong,
            sum(count(*)) OVER (PARTITION BY app, kind) AS all_voices
        FROM (
            SELECT app, kind, name, sum(invalid) / sum(invalid + valid) AS wrong FROM (
                SELECT apps.name AS app, platform, gpu_model, volunteer_id, valid, invalid
                FROM {_RECENT_TALLIES} AND invalid + valid > 0
            ) recent, LATERAL (VALUES ('platform', platform), ('gpu', gpu_model)) sort(kind, name)
            GROUP BY app, kind, name, volunteer_id
        ) each GROUP BY app, kind, name
    ) sorts WHERE name IS NOT NULL AND wrong_voices >= {ENOUGH_VOICES} AND wrong >= {ODD_SHARE}
        AND all_voices > voices
""")
# A task that is out may still end its job, so only a batch with none out counts as stalled.
_STALLED = text("""
    SELECT name, date_part('epoch', CAST(:now AS timestamptz) - greatest(begun_at, (
        SELECT ended_at FROM jobs WHERE batch_id = batch.id AND end_rank = last_rank
    ))) AS quiet, id
    FROM batches batch WHERE done + failed + cancelled < total AND NOT is_paused
        AND id IN (SELECT batch_id FROM lanes WHERE is_open)
""")
_BUSY = text("""
    SELECT DISTINCT batch_id FROM tasks JOIN jobs ON jobs.id = job_id
    WHERE tasks.state = 'running' AND jobs.state = 'open'
""")


def _version(app: str, number: int, platform: str, plan_class: str) -> str:
    return f"{app}/{version_label(number, platform, plan_class)}"


async def find_symptoms(connection: Connection, now: datetime) -> AsyncIterator[Symptom]:
    recent = {"since": now - RECENT}
    for batch, use in await connection.execute(_IDLE, recent):
        message = (
            f"Its tasks use {use:.1%} of their CPUs. The program may be waiting for something."
        )
        yield Symptom("idle_cpu", batch, message)
    for *version, failing, volunteers in await connection.execute(_FAILING, recent):
        message = f"It mostly fails for {failing} of {volunteers} volunteers. See `minga failures`."
        yield Symptom("failing_version", _version(*version), message)
    for row in await connection.execute(_PAUSED):
        message = (
            "It failed nearly everywhere, and is paused. See `minga failures`; then publish a new "
            "version, or use `minga app promote`."
        )
        yield Symptom("paused_version", _version(*row), message)
    for change in await version_report(connection, only_newest=True):
        is_known = change.is_same_work and change.hosts >= ENOUGH_VOICES
        if is_known and change.stage != "deprecated" and (change.time_ratio or 0) > SLOWER:
            message = f"It takes {change.time_ratio:.1f} times as long as {change.predecessor}."
            yield Symptom("slower_version", f"{change.app}/{change.version}", message)
    for app, kind, name, wrong, others in await connection.execute(_ODD, recent):
        if wrong > ODD_FACTOR * others:
            message = f"{wrong:.0%} of its results are outvoted, and {others:.0%} of the others'."
            yield Symptom(f"disagreeing_{kind}", f"{app}: {name}", message)

    batches = await connection.execute(_STALLED, {"now": now})
    if quiet := [batch for batch in batches if batch.quiet > STALLED_AFTER]:
        busy = set(await connection.scalars(_BUSY))
        for name, seconds, _ in (batch for batch in quiet if batch.id not in busy):
            message = (
                f"No job has ended for {show_duration(seconds)}, and none runs. `minga watch` "
                "says why."
            )
            yield Symptom("stalled_batch", name, message)
