"""Messages between running tasks and the project."""

from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.rows import Rows
from minga.errors import MingaError
from minga.protocol.names import TaskKey, parse_task_name, task_name, workunit_name
from minga.protocol.request import Trickle

_RECEIVED = Rows(
    "got", "job_id bigint, attempt smallint, volunteer_id integer, at bigint, text text"
)
# Clients repeat a message until it is acknowledged, so its time and digest are part of its key.
_RECEIVE = text(f"""
    INSERT INTO trickles (job_id, attempt, is_to_host, sent_at, md5, text, is_delivered)
    SELECT job_id, attempt, false, at, md5(text), text, true FROM {_RECEIVED}
    WHERE volunteer_id = (
        SELECT volunteer_id FROM tasks WHERE job_id = got.job_id AND attempt = got.attempt
    )
    ON CONFLICT DO NOTHING
""")
_FLAG_HOST = text("""
    UPDATE hosts SET has_mail = true WHERE id = (
        SELECT host_id FROM tasks
        WHERE job_id = :job_id AND attempt = :attempt AND state = 'running'
    )
""")
# The client names each message's file after its time, so no two may share a second.
_SEND = text("""
    INSERT INTO trickles (job_id, attempt, is_to_host, sent_at, md5, text, is_delivered)
    SELECT :job_id, :attempt, true, greatest(:now, max(sent_at) + 1), md5(:text), :text, false
    FROM trickles WHERE job_id = :job_id AND attempt = :attempt AND is_to_host
""")
_TASKS = Rows("task", "job_id bigint, attempt smallint")
_COLLECT = text(f"""
    UPDATE trickles SET is_delivered = true FROM {_TASKS}
    WHERE trickles.job_id = task.job_id AND trickles.attempt = task.attempt AND NOT is_delivered
    RETURNING task.job_id, task.attempt, (SELECT name FROM jobs WHERE id = task.job_id),
        sent_at, text
""")


async def receive(connection: Connection, messages: Iterable[tuple[int, Trickle]]) -> None:
    """Each comes with its sender's volunteer, who must own the task."""
    rows = (
        (*key, volunteer_id, trickle.time, trickle.text)
        for volunteer_id, trickle in messages
        if (key := parse_task_name(trickle.task))
    )
    await connection.execute(_RECEIVE, _RECEIVED.bind(rows))


async def send(connection: Connection, task: str, message: str, now: datetime) -> None:
    key = parse_task_name(task)
    if not key or not (await connection.execute(_FLAG_HOST, key._asdict())).rowcount:
        raise MingaError(f"no task named {task!r} is running; `minga job NAME` lists a job's tasks")
    await connection.execute(_SEND, key._asdict() | {"text": message, "now": int(now.timestamp())})


async def collect(connection: Connection, tasks: Iterable[TaskKey]) -> list[Trickle]:
    """Clients acknowledge none, so each is handed over once."""
    rows = await connection.execute(_COLLECT, _TASKS.bind(tasks))
    return [
        Trickle(task_name(workunit_name(name, job_id), attempt), sent_at, message)
        for job_id, attempt, name, sent_at, message in rows
    ]
