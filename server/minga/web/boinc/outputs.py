"""BOINC's `get_output.php`, which answers with a file or with text that starts `ERROR:`."""

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse, Response

from minga.accounts.output_passes import caller_with_pass
from minga.accounts.tokens import caller_holding
from minga.actions import jobs, listings
from minga.errors import ForbiddenError, MingaError, NotFoundError, suggest
from minga.jobs.status import find_batch
from minga.lookups import batches
from minga.protocol.accounts import read_id
from minga.protocol.names import parse_task_name
from minga.web.archives import outputs_archive
from minga.web.boinc.replies import Arguments, Given
from minga.web.services import Project, Services
from minga.web.serving import attachment, file_response

_SUBJECTS = {
    "result_file": "result_name",
    "workunit_file": "wu_name",
    "workunit_files": "wu_id",
    "batch_files": "batch_id",
}

router = APIRouter()


@router.get("/get_output.php")
async def get_output(project: Project, request: Request, given: Given) -> Response:
    try:
        return await _output(project, request, given)
    except MingaError as error:
        return PlainTextResponse(f"ERROR: {error}\n", headers={"x-content-type-options": "nosniff"})


def _whole_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise MingaError(f"{text[:50]!r} is not a whole number")
    return int(text)


async def _output(project: Services, request: Request, given: Arguments) -> Response:
    if (command := given["cmd"]) not in _SUBJECTS:
        raise MingaError(f"there is no such cmd; {suggest(command[:50], _SUBJECTS)}")
    subject, shown = given[_SUBJECTS[command]], given["auth_str"]
    async with project.engine.connect() as connection:
        caller = await caller_holding(connection, shown) or await caller_with_pass(
            connection, shown, subject
        )
        if not caller:
            raise ForbiddenError(
                "auth_str is wrong, or its token has yet to ask about this; call query_batch or "
                "query_job first"
            )
        own, attempt, job = caller.only_own, "", None
        if command == "batch_files":
            name = (await batches.by_id(connection, read_id(subject), own)).name
        elif command == "workunit_file":
            job = await jobs.find_job(connection, subject, own)
        elif command == "workunit_files":
            job = await jobs.find_job_by_id(connection, _whole_number(subject), own)
        elif key := parse_task_name(subject):
            job, attempt = await jobs.find_job_by_id(connection, key.job_id, own), f"/{key.attempt}"
        else:
            raise NotFoundError("there is no such task")
        batch = await find_batch(connection, job.batch if job else name, own)
        if batch.retired_at or (job and not attempt and job.accepted_attempt is None):
            raise NotFoundError("there is no accepted result, or it has been retired")
        if command.endswith("files"):
            return outputs_archive(
                project,
                batch,
                lambda name, output: f"{name}_{batch.outputs.index(output)}",
                job and job.end_rank,
            )
        assert job
        position = min(_whole_number(given["file_num"] or "0"), 999)
        wanted = f"{job.id}/{position}{attempt}"
        found = await listings.find_outputs(connection, project.blobs, [wanted], own)
    headers = attachment(f"{job.name}_{position}")
    if not found or not (response := file_response(request, found[wanted][0], headers)):
        raise NotFoundError("that output is not on the server")
    return response
