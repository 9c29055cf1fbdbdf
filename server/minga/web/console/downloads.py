"""A batch's jobs as CSV, and its outputs, one at a time or in an archive."""

from collections.abc import AsyncIterator
from io import StringIO
from typing import Any

from fastapi.responses import Response, StreamingResponse

from minga.actions import jobs, listings
from minga.errors import NotFoundError
from minga.lookups import batches
from minga.sdk.export import write_csv
from minga.web.archives import outputs_archive
from minga.web.pages.guards import Staff, page_router
from minga.web.pages.visitor import Visitor
from minga.web.parameters import Attempt, Id, JobId
from minga.web.serving import attachment, file_response

_PAGE = 500

router = page_router()


async def _batch(staff: Visitor, batch_id: int) -> Any:
    async with staff.engine.connect() as connection:
        batch = await batches.by_id(connection, batch_id, staff.caller.only_own)
    if batch.retired_at:
        raise NotFoundError("the batch has been retired, and its jobs are gone")
    return batch


def _file_name(output: str) -> str:
    """A folder is stored as an archive."""
    return f"{output[:-1]}.zip" if output.endswith("/") else output


@router.get("/batches/{batch_id}/jobs.csv")
async def jobs_table(staff: Staff, batch_id: Id) -> Response:
    batch = await _batch(staff, batch_id)

    async def pieces() -> AsyncIterator[str]:
        yield "\ufeff"
        after = 0
        while True:
            async with staff.engine.connect() as connection:
                page = await listings.job_usage(connection, batch, after, _PAGE)
            write_csv(page, piece := StringIO(), with_header=not after)
            yield piece.getvalue()
            if len(page) < _PAGE:
                return
            after = page[-1].id

    return StreamingResponse(pieces(), 200, attachment(f"{batch.name}.csv"), "text/csv")


@router.get("/batches/{batch_id}/outputs.zip")
async def all_outputs(staff: Staff, batch_id: Id) -> Response:
    batch = await _batch(staff, batch_id)
    return outputs_archive(staff.project, batch, lambda job, output: f"{job}/{_file_name(output)}")


@router.get("/outputs/{job_id}/{position}/{attempt}")
async def one_output(staff: Staff, job_id: JobId, position: Attempt, attempt: Attempt) -> Response:
    wanted, own = f"{job_id}/{position}/{attempt}", staff.caller.only_own
    async with staff.engine.connect() as connection:
        job = await jobs.find_job_by_id(connection, job_id, own)
        found = await listings.find_outputs(connection, staff.project.blobs, [wanted], own)
    if found:
        headers = attachment(_file_name(job.outputs[position]).replace("/", "_"))
        if response := file_response(staff.request, found[wanted][0], headers):
            return response
    raise NotFoundError("that output is not on the server")
