"""A job's timeline, and each of its tasks."""

from datetime import datetime
from operator import itemgetter
from typing import Any

from fastapi.responses import Response

from minga.actions import audit, jobs, steer
from minga.actions.why import why_job
from minga.db.engine import Connection
from minga.figures.fleet import FLEET
from minga.jobs.views import JobView, TaskView, WhyJob
from minga.web.pages.guards import Staff, page_router
from minga.web.pages.subjects import task_facts
from minga.web.pages.visitor import Visitor
from minga.web.parameters import Attempt, JobId

router = page_router("/jobs")


async def why_waiting(staff: Visitor, connection: Connection, job: Any) -> WhyJob:
    sample, limits = (await FLEET.get(connection, staff.now)).value.sample, staff.settings.limits
    return await why_job(connection, staff.project.links, limits, job, staff.now, sample)


def _timeline(
    job: JobView, ended_at: datetime | None
) -> list[tuple[datetime, TaskView | None, str]]:
    events: list[tuple[datetime | None, TaskView | None, str]] = []
    for task in job.tasks:
        given_up = task.deadline_at if task.state == "timed_out" else task.sent_at
        back = task.reported_at or (None if task.state == "running" else given_up)
        paid = task.grant.granted_at if task.grant else None
        events += [(task.sent_at, task, "sent"), (back, task, "back"), (paid, task, "paid")]
    events.append((ended_at, None, "ended"))
    return sorted(((at, task, what) for at, task, what in events if at), key=itemgetter(0))


@router.get("/{job_id}")
async def show_job(staff: Staff, job_id: JobId) -> Response:
    async with staff.engine.connect() as connection:
        row = await jobs.find_job_by_id(connection, job_id, staff.caller.only_own)
        return staff.page(
            "console/job",
            row=row,
            job=(job := await jobs.describe_job(connection, row)),
            timeline=_timeline(job, row.ended_at),
            why=None if row.ended_at else await why_waiting(staff, connection, row),
            settings=await steer.job_settings(connection, row),
        )


@router.post("/{job_id}")
async def place_job(staff: Staff, job_id: JobId) -> Response:
    changes, limits = staff.changes(), staff.settings.limits
    async with staff.changing() as connection:
        row = await jobs.find_job_by_id(connection, job_id, staff.caller.only_own)
        name = f"{row.batch}/{row.name}"
        await steer.steer_job(connection, name, changes, staff.caller, limits, staff.now)
        return await staff.logged(connection, audit.changed(f"the job {name}", changes))


@router.get("/{job_id}/{attempt}")
async def show_task(staff: Staff, job_id: JobId, attempt: Attempt) -> Response:
    async with staff.engine.connect() as connection:
        facts = await task_facts(connection, job_id, attempt, owner_id=staff.caller.only_own)
    return staff.page("console/task", facts)
