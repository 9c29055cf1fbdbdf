"""The project's figures, for Prometheus."""

from dataclasses import dataclass
from datetime import datetime

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from minga.db.engine import Connection
from minga.duties.alarms import list_alarms
from minga.duties.catalogue import INTERVALS
from minga.duties.status import duty_views
from minga.jobs.status import status


@dataclass
class _Gauges:
    families: list[GaugeMetricFamily]

    def add(self, name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        self.families.append(GaugeMetricFamily(f"minga_{name}", meaning, labels=labels))
        return self.families[-1]

    def collect(self) -> list[GaugeMetricFamily]:
        return self.families


async def exposition(connection: Connection, now: datetime) -> bytes:
    gauges = _Gauges([])
    alarms = gauges.add("alarm", "1 for each alarm in force", "kind", "subject")
    for alarm in await list_alarms(connection, now, INTERVALS):
        alarms.add_metric([alarm.kind, alarm.subject], 1)
    jobs = gauges.add("jobs", "Of all batches", "state")
    for state, count in (await status(connection, None, None, now)).jobs:
        jobs.add_metric([state], count)
    backlogs = gauges.add("duty_backlog", "What waits for it", "duty")
    runs = gauges.add("duty_last_run_timestamp_seconds", "Of the last pass that worked", "duty")
    for duty in await duty_views(connection, now):
        runs.add_metric([duty.name], duty.ran_at.timestamp() if duty.ran_at else 0)
        if duty.backlog is not None:
            backlogs.add_metric([duty.name], duty.backlog)
    return generate_latest(gauges)
