"""The part of the API that submits, watches and steers work. A submitter sees only their own."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from tempfile import TemporaryFile
from typing import IO, Annotated, Any

from fastapi import APIRouter, Body, Query, Request
from pydantic import AfterValidator, TypeAdapter

from minga.actions import batches, jobs, listings, steer, why
from minga.actions.changes import in_words
from minga.actions.failures import failures
from minga.apps.fields import Label, Name
from minga.errors import ForbiddenError, MingaError
from minga.jobs import status
from minga.jobs.spec import job_line
from minga.jobs.status import find_batch
from minga.jobs.submit import Order, check_may_submit, submit
from minga.jobs.views import (
    BatchStatus,
    EndedJob,
    Failures,
    JobUsage,
    JobView,
    ReopenedJob,
    Status,
    Submitted,
    WhyJob,
)
from minga.protocol.names import job_id_in
from minga.protocol.reply import check_trickle
from minga.results import trickles
from minga.results.cancel import cancel_batch, end_dropped
from minga.units import MB
from minga.web.api.auth import Reader, Submitter
from minga.web.parameters import MAX_STREAM_SIZE, After, AfterId, AnyName, Limit
from minga.web.services import Project

MAX_JOB_LINE = 1 * MB
_KEY = r"^[\w.:-]{1,128}$"
_LAYOUT = "For admins: JSON, with other inputs, outputs, quorum and so on than the app's"
_JOB_SCHEMA = job_line().json_schema()
_JOB_LINES = {"content": {"application/jsonl": {"schema": _JOB_SCHEMA}}, "required": True}

router = APIRouter()


@router.post(
    "/apps/{app}/jobs", max_body_size=MAX_STREAM_SIZE, openapi_extra={"requestBody": _JOB_LINES}
)
async def submit_jobs(
    project: Project,
    request: Request,
    who: Submitter,
    app: Name,
    batch: Label | None = None,
    broadcast: bool = False,
    key: Annotated[str | None, Query(pattern=_KEY)] = None,
    layout: Annotated[str, Query(description=_LAYOUT)] = "{}",
) -> Submitted:
    """Add a job for each line of JSON: all, or none. Repeated under its `key`, it adds nothing."""
    with in_words():
        changes = TypeAdapter(dict[str, Any]).validate_json(layout)
    order, lines = Order(who, app, batch, broadcast, key, layout=changes), 0
    digest = sha256(repr((app, batch, broadcast, layout)).encode())
    async with project.engine.connect() as connection:
        await check_may_submit(connection, order)
    # Spooled first, so that a slow sender holds no transaction open.
    with TemporaryFile(dir=project.blobs.incoming) as spool:
        async for chunk in request.stream():
            project.blobs.check_room(len(chunk))
            lines += chunk.count(b"}\n")
            if who.max_jobs is not None and max(lines, spool.tell() // MAX_JOB_LINE) > who.max_jobs:
                raise ForbiddenError(f"your quota is {who.max_jobs:,} open jobs; submit fewer")
            spool.write(chunk)
            digest.update(chunk)
        spool.seek(0)
        order = replace(order, sha256=digest.hexdigest())
        async with project.engine.begin() as connection:
            submitted, lane_ids = await submit(connection, order, _lines(spool))
    # The announcement may lose the race with a client that calls at once.
    project.scheduler.feeder.note_change(lane_ids)
    return submitted


def _lines(spool: IO[bytes]) -> Iterator[bytes]:
    for line in filter(bytes.strip, iter(partial(spool.readline, MAX_JOB_LINE), b"")):
        if len(line) == MAX_JOB_LINE:
            raise MingaError(f"a job's line is over {MAX_JOB_LINE // MB} MB")
        yield line


@router.get("/status")
async def get_status(project: Project, who: Reader, batch: Label | None = None) -> Status:
    async with project.engine.connect() as connection:
        batch_id = (await find_batch(connection, batch, who.only_own)).id if batch else None
        return await status.status(connection, batch_id, who.only_own, datetime.now(UTC))


@router.get("/batch/id")
async def get_batch_id(project: Project, who: Reader, batch: Label) -> int:
    """The quick way to ask whether there is such a batch."""
    async with project.engine.connect() as connection:
        return int((await find_batch(connection, batch, who.only_own)).id)


@router.get("/batches")
async def get_batches(
    project: Project, who: Reader, after: AfterId = 0, limit: Limit = 1000
) -> list[BatchStatus]:
    async with project.engine.connect() as connection:
        return await status.list_batches(connection, who.only_own, after, limit, datetime.now(UTC))


@router.get("/jobs")
async def get_jobs(
    project: Project, who: Reader, batch: Label, after: After = 0, limit: Limit = 1000
) -> list[JobUsage]:
    """A batch's jobs and what they have used, in the order of submission. The cursor is `id`."""
    async with project.engine.connect() as connection:
        found = await find_batch(connection, batch, who.only_own)
        return await listings.job_usage(connection, found, after, limit)


@router.get("/results")
async def get_results(
    project: Project, who: Reader, batch: Label, after: After = 0, limit: Limit = 1000
) -> list[EndedJob]:
    """A batch's ended jobs, in the order that they ended. The cursor is `rank`."""
    async with project.engine.connect() as connection:
        found = await find_batch(connection, batch, who.only_own)
        page = await listings.ended_jobs(connection, found, after, limit)
    if page or not found.is_cancelled:
        return page
    # An empty page must mean that no more has ended, even just after a large batch was cancelled.
    await end_dropped(project.engine, found.id)
    async with project.engine.connect() as connection:
        return await listings.ended_jobs(connection, found, after, limit)


@router.get("/reopened")
async def get_reopened(
    project: Project, who: Reader, batch: Label, after: After = 0, limit: Limit = 1000
) -> list[ReopenedJob]:
    """The jobs that are being run again, after a recall or a retry. The cursor is `id`."""
    async with project.engine.connect() as connection:
        found = await find_batch(connection, batch, who.only_own)
        return await listings.reopened_jobs(connection, found, after, limit)


@router.get("/job")
async def get_job(project: Project, who: Reader, name: AnyName) -> JobView:
    async with project.engine.connect() as connection:
        return await jobs.describe_job(
            connection, await jobs.find_job(connection, name, who.only_own)
        )


@router.get("/failures")
async def get_failures(project: Project, who: Reader, batch: Label) -> Failures:
    async with project.engine.connect() as connection:
        return await failures(connection, await find_batch(connection, batch, who.only_own))


@router.get("/why/job")
async def why_job(project: Project, who: Reader, name: AnyName) -> WhyJob:
    async with project.engine.connect() as connection:
        job, limits = await jobs.find_job(connection, name, who.only_own), project.settings.limits
        return await why.why_job(connection, project.links, limits, job, datetime.now(UTC))


@router.get("/why/batch")
async def why_batch(project: Project, who: Reader, batch: Label) -> WhyJob | None:
    """The same, for one of the batch's jobs that have not ended, if there is one."""
    async with project.engine.connect() as connection:
        job = await jobs.an_open_job(connection, await find_batch(connection, batch, who.only_own))
        limits, now = project.settings.limits, datetime.now(UTC)
        return await why.why_job(connection, project.links, limits, job, now) if job else None


@router.patch("/settings/batch")
async def steer_batch(
    project: Project, who: Submitter, name: AnyName, changes: dict[str, Any]
) -> dict[str, Any]:
    """Change some settings and return them all. `null` clears one."""
    async with project.engine.begin() as connection:
        settings = await steer.steer_batch(connection, name, changes, who)
    project.scheduler.feeder.note_change()
    return dict(settings)


@router.patch("/settings/job")
async def steer_job(
    project: Project, who: Submitter, name: AnyName, changes: dict[str, Any]
) -> dict[str, Any]:
    async with project.engine.begin() as connection:
        limits, now = project.settings.limits, datetime.now(UTC)
        settings = await steer.steer_job(connection, name, changes, who, limits, now)
    project.scheduler.feeder.note_change()
    return dict(settings)


@router.put("/paused", status_code=204)
async def set_paused(
    project: Project, who: Submitter, batch: Label, is_paused: Annotated[bool, Body()]
) -> None:
    async with project.engine.begin() as connection:
        found = await find_batch(connection, batch, who.only_own)
        await batches.set_paused(connection, found.id, is_paused=is_paused)
    project.scheduler.feeder.note_change()


@router.post("/cancel")
async def cancel(project: Project, who: Submitter, batch: Label) -> int:
    """Cancel a batch's open jobs, and return how many there were."""
    async with project.engine.begin() as connection:
        found = await find_batch(connection, batch, who.only_own)
        return await cancel_batch(connection, found.id, batch, datetime.now(UTC))


@router.post("/retry")
async def retry(project: Project, who: Submitter, batch: Label, needs: dict[str, Any]) -> int:
    """Run a batch's failed jobs again, with any new needs, and return how many there were."""
    async with project.engine.begin() as connection:
        return await batches.retry_failed(connection, batch, needs, who, datetime.now(UTC))


@router.post("/retire")
async def retire(project: Project, who: Submitter, batch: Label) -> int:
    """Delete an ended batch's jobs and files for good, and return how many jobs those are."""
    async with project.engine.begin() as connection:
        found = await find_batch(connection, batch, who.only_own)
        return await batches.retire_batch(connection, found, datetime.now(UTC))


@router.post("/trickles", status_code=204)
async def send_trickle(
    project: Project,
    who: Submitter,
    task: AnyName,
    text: Annotated[str, Body(max_length=65_536), AfterValidator(check_trickle)],
) -> None:
    async with project.engine.begin() as connection:
        if job_id := job_id_in(task):
            await jobs.find_job_by_id(connection, job_id, who.only_own)
        await trickles.send(connection, task, text, datetime.now(UTC))
