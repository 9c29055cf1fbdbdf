"""Finds a job, and tells its story."""

from typing import Any

from sqlalchemy import Row, select, text, true

from minga.apps.manifest import version_label
from minga.credit.explanation import explain
from minga.db.engine import Connection
from minga.db.states import JobState, TaskState
from minga.db.tables import (
    apps,
    batches,
    deliveries,
    files,
    grants,
    jobs,
    outputs,
    queue,
    tasks,
    trickles,
    versions,
)
from minga.errors import MingaError, NotFoundError
from minga.jobs.status import SET_ASIDE, find_batch, owned_by
from minga.jobs.views import Grant, JobView, OutputView, TaskView, TrickleView
from minga.protocol.names import job_id_in, task_name, workunit_name
from minga.results.causes import cause_of

_JOBS = select(
    jobs,
    batches.c.name.label("batch"),
    batches.c.outputs,
    batches.c.is_paused,
    apps.c.name.label("app"),
    # Under a LIMIT, EXISTS may be planned as a hash of the whole queue.
    select(true())
    .where(queue.c.job_id == jobs.c.id)
    .scalar_subquery()
    .is_not(None)
    .label("is_queued"),
).select_from(jobs.join(batches, batches.c.id == jobs.c.batch_id).join(apps))
_SET_ASIDE_FOR = text(f"SELECT error FROM ({SET_ASIDE}) aside WHERE job_id = :id")


async def find_job(connection: Connection, name: str, owner_id: int | None) -> Row[Any]:
    """By its name, as `batch/name`, or by the name that a client shows for it or for its task."""
    batch, _, own_name = name.rpartition("/")
    query = _JOBS.where(jobs.c.name == own_name, owned_by(owner_id))
    if batch:
        query = query.where(jobs.c.batch_id == (await find_batch(connection, batch, owner_id)).id)
    found = (await connection.execute(query.order_by(jobs.c.id.desc()).limit(5))).all()
    if not found and (job_id := job_id_in(name)):
        return await find_job_by_id(connection, job_id, owner_id)
    if not found:
        raise NotFoundError(
            f"there is no job {name!r}; a job is named after its file or its row, and is gone "
            "once it has been retired or has expired"
        )
    if len(found) > 1:
        choices = ", ".join(f"{job.batch}/{name}" for job in found)
        raise MingaError(f"several batches have a job {name!r}; say which, as in {choices}")
    return found[0]


async def find_job_by_id(connection: Connection, job_id: int, owner_id: int | None) -> Row[Any]:
    query = _JOBS.where(jobs.c.id == job_id, owned_by(owner_id))
    if job := (await connection.execute(query)).first():
        return job
    raise NotFoundError("there is no such job, or it has been retired or has expired")


async def an_open_job(connection: Connection, batch: Row[Any]) -> Row[Any] | None:
    query = _JOBS.where(jobs.c.batch_id == batch.id, jobs.c.end_rank.is_(None)).order_by(
        jobs.c.end_rank
    )
    return (await connection.execute(query.limit(1))).first()


def _grant(row: Row[Any]) -> Grant:
    grant = Grant(**row._asdict())
    grant.explanation = explain(grant)
    return grant


async def describe_job(connection: Connection, job: Row[Any]) -> JobView:
    workunit = workunit_name(job.name, job.id)
    rows = await connection.execute(
        select(
            tasks,
            versions.c.number,
            versions.c.platform,
            versions.c.plan_class,
        )
        .select_from(tasks.join(versions, versions.c.id == tasks.c.version_id))
        .where(tasks.c.job_id == job.id)
        .order_by(tasks.c.attempt)
    )
    messages = select(trickles).where(trickles.c.job_id == job.id).order_by(trickles.c.sent_at)
    mail = (await connection.execute(messages)).all()
    granted = await connection.execute(select(grants).where(grants.c.job_id == job.id))
    paid = {grant.attempt: grant for grant in granted}
    uploaded = select(outputs, files.c.sha256, files.c.size).join(files)
    uploads = (await connection.execute(uploaded.where(outputs.c.job_id == job.id))).all()
    views = [
        TaskView(
            name=task_name(workunit, task.attempt),
            cause=cause_of(task.state, task.exit_status, task.stderr, task.objection, job.outputs),
            credit=paid[task.attempt].credit if task.attempt in paid else 0,
            grant=_grant(paid[task.attempt]) if task.attempt in paid else None,
            trickles=[TrickleView(**m._mapping) for m in mail if m.attempt == task.attempt],
            outputs=[
                OutputView(
                    name=job.outputs[each.position],
                    id=f"{job.id}/{each.position}/{task.attempt}",
                    **each._asdict(),
                )
                for each in uploads
                if each.attempt == task.attempt
            ],
            host=task.host_id,
            volunteer=task.volunteer_id,
            version=version_label(task.number, task.platform, task.plan_class),
            **task._mapping,
        )
        for task in rows
    ]
    state = job.state
    if state == JobState.OPEN and not (job.is_queued or views):
        state = JobState.CANCELLED
    elif state == JobState.OPEN:
        is_running = not job.is_queued or any(task.state == TaskState.RUNNING for task in views)
        state = "running" if is_running else "waiting"
    accepted = job.accepted_attempt
    return JobView(
        name=job.name,
        batch=job.batch,
        app=job.app,
        state=state,
        failure=job.failure,
        set_aside_for=await connection.scalar(_SET_ASIDE_FOR, {"id": job.id}),
        undelivered_for=await connection.scalar(
            select(deliveries.c.error).where(deliveries.c.job_id == job.id)
        ),
        accepted_task=None if accepted is None else task_name(workunit, accepted),
        command_line=job.command_line,
        tasks=views,
    )
