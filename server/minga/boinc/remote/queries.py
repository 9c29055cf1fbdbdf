"""The remote calls that say how batches and jobs are doing, and those that end them."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Row, text

from minga.actions import jobs
from minga.actions.batches import retire_batch
from minga.apps.store import find_app
from minga.boinc.remote.call import Call, whole_number
from minga.boinc.remote.submitting import SUCCESS
from minga.db.states import JobState, TaskState
from minga.errors import MingaError
from minga.jobs.status import find_batch
from minga.protocol.documents import MAX_FIELD, Fields, Verbatim, element, elements
from minga.protocol.names import TaskKey, parse_task_name
from minga.protocol.xmltext import escape
from minga.results.cancel import cancel_batch, cancel_jobs
from minga.results.lifecycle import Failure

MAX_JOBS_LISTED = 200_000
_LEAST_SIZE = 20
"""What naming a batch counts for."""
_CANCELLED = 16
_COMMIT_DELAY = timedelta(minutes=1)
"""A job's end is dated before it is committed, so the next poll must reach back."""

_BATCHES = text("""
    SELECT batch.*, apps.name AS app, (
        SELECT ended_at FROM jobs WHERE batch_id = batch.id AND end_rank = batch.last_rank
    ), CASE WHEN :with_time THEN (
        SELECT COALESCE(sum(cpu_time), 0) FROM tallies WHERE batch_id = batch.id
    ) END AS cpu_time
    FROM batches batch JOIN apps ON apps.id = app_id
    WHERE owner_id = COALESCE(:owner, owner_id) AND batch.id = COALESCE(:id, batch.id)
    ORDER BY batch.id
""")
_JOBS = text("""
    SELECT id, name, state, accepted_attempt, (SELECT true FROM queue WHERE job_id = id) AS waits,
        state = 'open' AND (SELECT true FROM tasks WHERE job_id = jobs.id LIMIT 1) AS has_started
    FROM jobs WHERE batch_id = :id AND COALESCE(ended_at > :since, true) ORDER BY id + 0
""")
_CREDIT = text("""
    SELECT COALESCE(sum((
        SELECT credit FROM grants WHERE job_id = jobs.id AND attempt = accepted_attempt
    )), 0) FROM jobs WHERE batch_id = :id AND state = 'done'
""")
_TASK_STATES = {
    TaskState.RUNNING: "In progress",
    TaskState.RETURNED: "Completed, waiting for validation",
    TaskState.VALID: "Completed and validated",
    TaskState.INVALID: "Completed, marked as invalid",
    TaskState.TIMED_OUT: "Timed out - no response",
    TaskState.ABORTED: "Aborted",
}


def _batch_fields(batch: Row[Any]) -> Fields:
    ended = batch.done + batch.failed + batch.cancelled
    is_complete = 0 < batch.total == ended
    state = 4 if batch.retired_at else 3 if batch.is_cancelled else 2 if is_complete else 1
    return {
        "id": batch.id,
        "create_time": batch.created_at,
        "expire_time": batch.created_at + timedelta(seconds=batch.expire_after)
        if batch.expire_after
        else 0,
        "est_completion_time": 0,
        "njobs": batch.total,
        "fraction_done": ended / batch.total if batch.total else 0.0,
        "nerror_jobs": batch.failed + batch.cancelled,
        "state": state if batch.total or state > 2 else 0,
        "completion_time": (is_complete and batch.ended_at) or 0,
        "credit_estimate": 0,
        "name": batch.name,
        "app_name": batch.app,
        "total_cpu_time": batch.cpu_time,
    }


async def _batches(call: Call, owner: int | None, batch_id: int | None) -> Sequence[Row[Any]]:
    asked = {"owner": owner, "id": batch_id, "with_time": call.request.flag("get_cpu_time")}
    rows = (await call.connection.execute(_BATCHES, asked)).all()
    await call.allow_outputs(row.id for row in rows if not row.retired_at)
    return rows


def _check_size(jobs: int) -> None:
    if jobs > MAX_JOBS_LISTED:
        raise MingaError(
            f"a call lists up to {MAX_JOBS_LISTED:,} jobs; ask for less, or use Minga's API"
        )


async def _jobs(call: Call, batch: Row[Any], since: float = 0) -> Sequence[Row[Any]]:
    _check_size(batch.total - batch.purged)
    after = datetime.fromtimestamp(min(since, call.now.timestamp()), UTC) - _COMMIT_DELAY
    return (await call.connection.execute(_JOBS, {"id": batch.id, "since": after})).all()


def _status(job: Row[Any]) -> str:
    if job.state == JobState.OPEN:
        return "in_progress" if job.has_started else "queued" if job.waits else "error"
    return "done" if job.state == JobState.DONE else "error"


async def query_batches(call: Call) -> Fields:
    return {"batch": list(map(_batch_fields, await _batches(call, call.caller.id, None)))}


async def query_batch(call: Call) -> Fields:
    [batch] = await _batches(call, None, (await call.batch()).id)
    has_details = call.request.flag("get_job_details")
    listed = [
        {
            "id": job.id,
            "name": job.name,
            "canonical_instance_id": 0
            if (n := job.accepted_attempt) is None
            else TaskKey(job.id, n).number,
            "status": _status(job) if has_details else None,
        }
        for job in await _jobs(call, batch)
    ]
    credit = float(await call.connection.scalar(_CREDIT, {"id": batch.id}))
    return {**_batch_fields(batch), "credit_canonical": credit, "job": listed}


async def query_batch2(call: Call) -> Verbatim:
    """Each batch's jobs follow its size, with no element around them."""
    parts = [element("server_time", call.now.timestamp())]
    size = 0
    for named in call.request.each("batch_name"):
        batch = await find_batch(call.connection, named.value, call.caller.only_own)
        _check_size(size := size + max(_LEAST_SIZE, batch.total - batch.purged))
        listed = [
            {"job_name": job.name, "status": _status(job).replace("queued", "unsent").upper()}
            for job in await _jobs(call, batch, whole_number(call.request, "min_mod_time"))
        ]
        parts.append(elements({"batch_size": len(listed), "job": listed}))
    return Verbatim("".join(parts))


def _number_of(task_name: str) -> int:
    return key.number if (key := parse_task_name(task_name)) else 0


async def query_job(call: Call) -> Fields:
    job_id = whole_number(call.request, "job_id")
    row = await jobs.find_job_by_id(call.connection, job_id, call.caller.only_own)
    tasks = (await jobs.describe_job(call.connection, row)).tasks
    await call.allow_outputs([job_id, *(task.name for task in tasks)])
    instances = [
        {
            "name": task.name,
            "id": _number_of(task.name),
            "state": _TASK_STATES.get(TaskState(task.state), "Error while computing"),
            "outfile": [{"size": output.size} for output in task.outputs],
        }
        for task in tasks
    ]
    return {"instance": instances}


async def query_completed_job(call: Call) -> Fields:
    row = await jobs.find_job(call.connection, call.request.text("job_name"), call.caller.only_own)
    job = await jobs.describe_job(call.connection, row)
    masks = {JobState.FAILED: Failure.ERRORS, JobState.CANCELLED: _CANCELLED}
    fields: dict[str, Any] = {"error_mask": masks.get(row.state, 0)}
    reported = [task for task in job.tasks if task.reported_at]
    for task in [task for task in reported if task.name == job.accepted_task] or reported[-1:]:
        fields |= {
            "canonical_resultid" if job.accepted_task else "error_resultid": _number_of(task.name),
            "exit_status": task.exit_status,
            "elapsed_time": task.elapsed_time,
            "cpu_time": task.cpu_time,
            "stderr_out": Verbatim(
                "".join(f"{escape(line, MAX_FIELD)}\n" for line in (task.stderr or "").splitlines())
            ),
        }
    return {"completed_job": fields}


async def get_templates(call: Call) -> Fields:
    """They are written from the app's settings, and hold only the files' names."""
    if name := call.request.text("app_name"):
        _, app = await find_app(call.connection, name, call.caller.app_ids)
        inputs, outputs = [n for n in app.inputs if n not in app.fixed_inputs], app.outputs
    else:
        job = await jobs.find_job(
            call.connection, call.request.text("job_name"), call.caller.only_own
        )
        batch = await find_batch(call.connection, job.batch, None)
        inputs, outputs = batch.inputs, batch.outputs
    return {
        "templates": {
            f"{kind}_template": {holder: {"file_ref": [{"open_name": name} for name in names]}}
            for kind, holder, names in (
                ("input", "workunit", inputs),
                ("output", "result", outputs),
            )
        }
    }


async def abort_batch(call: Call) -> Fields:
    batch = await call.batch()
    await cancel_batch(call.connection, batch.id, batch.name, call.now)
    await call.audit(batch.name)
    return SUCCESS


async def abort_jobs(call: Call) -> Fields:
    by_batch: defaultdict[int, list[int]] = defaultdict(list)
    for named in call.request.each("job_name"):
        job = await jobs.find_job(call.connection, named.value, call.caller.only_own)
        by_batch[job.batch_id].append(job.id)
    for batch_id in sorted(by_batch):
        count = await cancel_jobs(call.connection, batch_id, by_batch[batch_id], call.now)
        await call.audit(f"{count:,} jobs of batch {batch_id}")
    return SUCCESS


async def retire(call: Call) -> Fields:
    """As in BOINC, whatever is still open is given up."""
    batch = await call.batch()
    if batch.total > batch.done + batch.failed + batch.cancelled:
        await cancel_batch(call.connection, batch.id, batch.name, call.now)
    await retire_batch(call.connection, batch, call.now)
    await call.audit(batch.name)
    return SUCCESS


async def ping(_: Call) -> Fields:
    return SUCCESS
