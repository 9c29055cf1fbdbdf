"""The scheduler's statements about the tasks that hosts hold, each for a whole group of calls.

Tasks are locked after hosts, in the order of their keys.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import TextClause, text

from minga.db.engine import Connection
from minga.db.rows import Rows, same
from minga.db.states import COUNTING, REPORTABLE, TaskState, sql_list
from minga.dispatch.host import Host, Running
from minga.dispatch.host_store import Absent, StoredHost
from minga.protocol.names import TaskKey, output_position
from minga.protocol.request import Report
from minga.results.causes import could_not_start

_HELD = """
    job_id, attempt, version_id, date_part('epoch', sent_at), date_part('epoch', deadline_at),
    cpus, gpus, expected_time, (SELECT state FROM jobs WHERE id = job_id)
"""
_REPORTS = Rows(
    "report",
    """job_id bigint, attempt smallint, host_id integer, volunteer_id integer, state task_state,
    exit_status integer, cpu_time float8, elapsed_time float8, peak_working_set bigint,
    peak_swap bigint, peak_disk bigint, reported_outputs text, stderr text, network integer""",
)
_CALLERS = Rows("caller", "host_id integer, running_since timestamptz")
_RUNNING = f"""
    SELECT caller.host_id, task.* FROM {_CALLERS} CROSS JOIN LATERAL (
        SELECT {_HELD} FROM tasks
        WHERE state = 'running' AND host_id = caller.host_id AND sent_at >= caller.running_since
        OFFSET 0
    ) task
"""
_LIST = text(_RUNNING)
# Another host of the same volunteer, such as a restored client, may report a task only as finished
# and uploaded. So neither its errors nor a log that imitates a report can undo the owner's work.
# The SELECT sees the tasks as they were before the reports.
_REPORT_AND_LIST = text(f"""
    WITH reported AS (
        UPDATE tasks SET
            state = CASE
                WHEN tasks.state <> 'running' AND report.state = 'returned' AND EXISTS (
                    SELECT FROM tasks other
                    WHERE other.job_id = tasks.job_id AND other.volunteer_id = tasks.volunteer_id
                        AND other.state IN {sql_list(COUNTING)} OFFSET 0
                ) THEN 'unused' ELSE report.state
            END,
            reported_at = :now, exit_status = report.exit_status, cpu_time = report.cpu_time,
            elapsed_time = report.elapsed_time, peak_working_set = report.peak_working_set,
            peak_swap = report.peak_swap, peak_disk = report.peak_disk,
            reported_outputs = report.reported_outputs, stderr = report.stderr,
            reported_from = report.network
        FROM {_REPORTS}
        WHERE {same("tasks.job_id", "report.job_id")} AND tasks.attempt = report.attempt
            AND tasks.volunteer_id = report.volunteer_id AND tasks.state IN {sql_list(REPORTABLE)}
            AND (tasks.host_id = report.host_id OR report.state = 'returned' AND (
                SELECT count(*) FROM outputs
                WHERE job_id = tasks.job_id AND attempt = tasks.attempt
            ) >= (
                SELECT (
                    SELECT cardinality(outputs) - cardinality(optional_outputs) FROM batches
                    WHERE id = batch_id
                ) FROM jobs WHERE id = tasks.job_id
            ))
        RETURNING tasks.job_id
    ), listed AS (
        INSERT INTO reviews (job_id, due_at) SELECT job_id, :now FROM reported
    )
    {_RUNNING}
""")

_STRAYS = Rows("stray", "job bigint, number smallint, host integer, volunteer integer")
_FIND_STRAYS = text(f"""
    SELECT stray.host, task.* FROM {_STRAYS} CROSS JOIN LATERAL (
        SELECT {_HELD}, state FROM tasks
        WHERE job_id = stray.job AND attempt = stray.number AND volunteer_id = stray.volunteer
            AND state IN {sql_list(REPORTABLE)}
        LIMIT 1
    ) task
""")
_LOST = Rows("lost", "job_id bigint, attempt smallint, deadline_at float8")
_SETTLE_LOST = text(f"""
    WITH settled AS (
        UPDATE tasks SET
            state = CASE WHEN lost.deadline_at IS NULL THEN 'lost' ELSE tasks.state END,
            deadline_at = COALESCE(to_timestamp(lost.deadline_at), tasks.deadline_at)
        FROM {_LOST}
        WHERE {same("tasks.job_id", "lost.job_id")} AND tasks.attempt = lost.attempt
            AND COALESCE(tasks.state = 'running', false)
        RETURNING tasks.job_id, tasks.state
    )
    INSERT INTO reviews (job_id, due_at) SELECT job_id, :now FROM settled WHERE state = 'lost'
""")


def report_row(key: TaskKey, host: Host, report: Report) -> tuple[object, ...]:
    if report.is_success:
        state = TaskState.RETURNED
    elif could_not_start(report.exit_status, report.stderr):
        state = TaskState.UNSTARTED
    else:
        state = TaskState.ABORTED if report.was_given_up else TaskState.ERROR
    outputs = [
        f"{position}:{md5}"
        for name, md5 in report.outputs
        if (position := output_position(name, report.name))
    ]
    return (
        *key,
        host.id,
        host.volunteer_id,
        state,
        report.exit_status,
        report.cpu_time,
        report.elapsed_time,
        report.peak_working_set or None,
        report.peak_swap or None,
        report.peak_disk or None,
        " ".join(outputs),
        report.stderr,
        host.network,
    )


async def record_reports(
    connection: Connection,
    reports: list[tuple[object, ...]],
    hosts: Iterable[StoredHost],
    now: datetime,
) -> dict[int, list[Running]]:
    """Store the reports, and return what each host was running before them.

    A report that is repeated, unknown or from another volunteer changes nothing.
    """
    reports.sort(key=lambda report: report[:2])
    return await _list(connection, _REPORT_AND_LIST, hosts, _REPORTS.bind(reports) | {"now": now})


async def as_if_calling(connection: Connection, absent: Sequence[Absent]) -> list[Host]:
    """Each host with the tasks that it holds, asking for work for every device."""
    running = await _list(connection, _LIST, (each.stored for each in absent), {})
    for host in (hosts := [each.host for each in absent]):
        host.tasks = running.get(host.id, [])
        host.ask_for_everything()
    return hosts


async def _list(
    connection: Connection, query: TextClause, hosts: Iterable[StoredHost], values: dict[str, Any]
) -> dict[int, list[Running]]:
    callers = ((host.id, host.running_since) for host in hosts if host.running_since)
    rows = await connection.execute(query, values | _CALLERS.bind(callers))
    running: defaultdict[int, list[Running]] = defaultdict(list)
    for row in rows.all():
        running[row[0]].append(_running(row))
    return running


async def settle_lost(
    connection: Connection, deadlines: dict[TaskKey, float | None], now: datetime
) -> None:
    """Give each lost task its new deadline, or end it if it has none."""
    lost = _LOST.bind((*key, deadlines[key]) for key in sorted(deadlines))
    await connection.execute(_SETTLE_LOST, lost | {"now": now})


def _running(row: Sequence[Any]) -> Running:
    return Running(TaskKey(row[1], row[2]), *row[3:10])


async def find_strays(
    connection: Connection, strays: Iterable[tuple[TaskKey, StoredHost]]
) -> dict[int, list[tuple[Running, TaskState]]]:
    """Of the tasks that clients list beyond their own running ones, those that can still count."""
    keys = _STRAYS.bind((*key, host.id, host.volunteer_id) for key, host in strays)
    found: defaultdict[int, list[tuple[Running, TaskState]]] = defaultdict(list)
    for row in await connection.execute(_FIND_STRAYS, keys):
        found[row[0]].append((_running(row), row[10]))
    return found
