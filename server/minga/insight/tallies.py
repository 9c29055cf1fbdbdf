"""Sums up what has come back, by batch, version and host. The caller holds the credit lock."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.rows import Rows
from minga.db.states import TaskState
from minga.insight.outcomes import Outcome

_COUNTS = ("valid", "invalid", "errors", "outgrown")
_SUMS = ("seconds", "elapsed_time", "core_time", "cpu_time", "flops", "gpu_measured", "gpu_busy")
_PEAKS = ("peak_memory", "memory_bound", "peak_disk", "disk_bound")
_KEY = "batch_id, version_id, host_id, label"
_TASKS = Rows(
    "task",
    """batch_id integer, version_id integer, host_id integer, label text, volunteer_id integer,
    gpu_model text, """
    + ", ".join(f"{name} float8" for name in (*_COUNTS, *_SUMS, *_PEAKS)),
)
_ADD = text(f"""
    WITH task AS (SELECT * FROM {_TASKS}), on_gpus AS (
        INSERT INTO gpu_days
        SELECT CAST(CAST(:now AS timestamptz) AT TIME ZONE 'UTC' AS date), batch_id, label,
            sum(seconds)
        FROM task WHERE gpu_model IS NOT NULL GROUP BY batch_id, label
        ON CONFLICT (day, batch_id, label) DO UPDATE
        SET seconds = gpu_days.seconds + excluded.seconds
    )
    INSERT INTO tallies ({_TASKS.columns}, updated_at)
    SELECT {_KEY}, min(volunteer_id), min(gpu_model),
        {", ".join(f"sum({name})" for name in (*_COUNTS, *_SUMS))},
        {", ".join(f"max({name})" for name in _PEAKS)}, :now
    FROM task GROUP BY {_KEY}
    ON CONFLICT ({_KEY}) DO UPDATE SET gpu_model = excluded.gpu_model, updated_at = :now,
        {", ".join(f"{name} = tallies.{name} + excluded.{name}" for name in (*_COUNTS, *_SUMS))},
        {", ".join(f"{name} = greatest(tallies.{name}, excluded.{name})" for name in _PEAKS)}
""")
_COUNTED_AS = {
    TaskState.VALID: (1, 0, 0, 0),
    TaskState.INVALID: (0, 1, 0, 0),
    TaskState.OUTGROWN: (0, 0, 0, 1),
    # A host that lacks a library, or is gone, says nothing about a version.
    TaskState.UNSTARTED: (0, 0, 0, 0),
    TaskState.TIMED_OUT: (0, 0, 0, 0),
}
_AN_ERROR = (0, 0, 1, 0)


def _row(batch_id: int, label: str, task: Outcome) -> tuple[Any, ...]:
    seconds = task.seconds if task.state == TaskState.VALID else 0
    timed = 0 if task.cpu_time is None else seconds
    measured = 0 if task.utilisation is None else seconds
    return (
        *(batch_id, task.version_id, task.host_id, label, task.volunteer_id, task.gpu_model),
        *_COUNTED_AS.get(task.state, _AN_ERROR),
        task.seconds * (task.gpus or task.cpus),
        seconds,
        timed * (1 if task.gpus else task.cpus),
        timed and task.cpu_time,
        seconds and task.declared.flops,
        *(measured, measured * (task.utilisation or 0)),
        *(task.peak_memory, task.memory_bound, task.peak_disk, task.disk_bound),
    )


async def add_to_tallies(
    connection: Connection, groups: Iterable[tuple[int, str, list[Outcome]]], now: datetime
) -> None:
    """Each group is a batch, a label and their tasks."""
    rows = (
        _row(batch_id, label, task)
        for batch_id, label, tasks in groups
        for task in tasks
        if task.state != TaskState.RETURNED
    )
    await connection.execute(_ADD, _TASKS.bind(rows) | {"now": now})
