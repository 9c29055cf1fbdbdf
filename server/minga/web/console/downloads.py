"""A batch's jobs as CSV, and its outputs, one at a time or in an archive."""

from collections.abc import AsyncIterator, Iterator
from io import BytesIO, RawIOBase, StringIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

from fastapi.responses import Response, StreamingResponse

from minga.actions import jobs, listings
from minga.errors import MingaError, NotFoundError
from minga.lookups import batches
from minga.sdk.export import write_csv
from minga.units import MB
from minga.web.pages.guards import Staff, page_router
from minga.web.pages.visitor import Visitor
from minga.web.parameters import Attempt, Id, JobId
from minga.web.serving import attachment, file_response

MAX_FILES_IN_ARCHIVE = 50_000
"""Its table of contents is held in memory."""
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


class _Pipe(RawIOBase):
    """A file that cannot seek, and hands over what has been written."""

    def __init__(self) -> None:
        self._held: list[bytes] = []

    def write(self, chunk: Any) -> int:
        self._held.append(bytes(chunk))
        return len(chunk)

    def take(self) -> bytes:
        taken, self._held[:] = b"".join(self._held), []
        return taken


def _add(archive: ZipFile, entry: ZipInfo, held: Path | bytes) -> Iterator[None]:
    """It pauses after each chunk."""
    source = BytesIO(held) if isinstance(held, bytes) else held.open("rb")
    with source, archive.open(entry, "w") as target:
        while chunk := source.read(MB):
            target.write(chunk)
            yield


@router.get("/batches/{batch_id}/outputs.zip")
async def outputs_archive(staff: Staff, batch_id: Id) -> Response:
    batch = await _batch(staff, batch_id)
    if (batch.done - batch.purged) * len(batch.outputs) > MAX_FILES_IN_ARCHIVE:
        raise MingaError(
            f"an archive holds up to {MAX_FILES_IN_ARCHIVE:,} files; use `minga fetch`"
        )

    async def pieces() -> AsyncIterator[bytes]:
        pipe = _Pipe()
        with ZipFile(pipe, "w") as archive:
            async for name, held, size in _accepted_outputs(staff, batch):
                entry = ZipInfo(name, staff.now.timetuple()[:6])
                entry.file_size, entry.external_attr = size, 0o644 << 16
                for _ in _add(archive, entry, held):
                    yield pipe.take()
        yield pipe.take()

    return StreamingResponse(pieces(), 200, attachment(f"{batch.name}.zip"), "application/zip")


async def _accepted_outputs(
    staff: Visitor, batch: Any
) -> AsyncIterator[tuple[str, Path | bytes, int]]:
    after, limit = 0, max(1, _PAGE // max(1, len(batch.outputs)))
    while after < batch.last_rank:
        async with staff.engine.connect() as connection:
            page = await listings.ended_jobs(connection, batch, after, limit)
            names = {
                output.id: f"{job.name}/{_file_name(output.name)}"
                for job in page
                for output in job.outputs
                if job.rank <= batch.last_rank
            }
            found = await listings.find_outputs(connection, staff.project.blobs, list(names), None)
        for output_id, (held, size) in found.items():
            yield names[output_id], held, size
        after = page[-1].rank if page else batch.last_rank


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
