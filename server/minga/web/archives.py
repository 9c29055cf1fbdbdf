"""Streams accepted outputs as a ZIP archive."""

from collections.abc import AsyncIterator, Callable, Iterator
from datetime import UTC, datetime
from io import BytesIO, RawIOBase
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

from fastapi.responses import Response, StreamingResponse

from minga.actions import listings
from minga.errors import MingaError
from minga.units import MB
from minga.web.services import Services
from minga.web.serving import attachment

MAX_FILES_IN_ARCHIVE = 50_000
"""Its table of contents is held in memory."""
_PAGE = 500

Naming = Callable[[str, str], str]
"""Gives an entry's name, from its job's and its output's."""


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


def outputs_archive(
    project: Services, batch: Any, naming: Naming, only_rank: int | None = None
) -> Response:
    """Of a batch, or of the one job of it that ended with that rank."""
    if not only_rank and (batch.done - batch.purged) * len(batch.outputs) > MAX_FILES_IN_ARCHIVE:
        raise MingaError(
            f"an archive holds up to {MAX_FILES_IN_ARCHIVE:,} files; use `minga fetch`"
        )
    ranks = range(only_rank or 1, (only_rank or batch.last_rank) + 1)

    async def pieces() -> AsyncIterator[bytes]:
        pipe, now = _Pipe(), datetime.now(UTC)
        with ZipFile(pipe, "w") as archive:
            async for name, held, size in _accepted_outputs(project, batch, naming, ranks):
                entry = ZipInfo(name, now.timetuple()[:6])
                entry.file_size, entry.external_attr = size, 0o644 << 16
                for _ in _add(archive, entry, held):
                    yield pipe.take()
        yield pipe.take()

    return StreamingResponse(pieces(), 200, attachment(f"{batch.name}.zip"), "application/zip")


async def _accepted_outputs(
    project: Services, batch: Any, naming: Naming, ranks: range
) -> AsyncIterator[tuple[str, Path | bytes, int]]:
    after, limit = ranks.start - 1, max(1, min(len(ranks), _PAGE // max(1, len(batch.outputs))))
    while after + 1 in ranks:
        async with project.engine.connect() as connection:
            page = await listings.ended_jobs(connection, batch, after, limit)
            names = {
                output.id: naming(job.name, output.name)
                for job in page
                for output in job.outputs
                if job.rank in ranks
            }
            found = await listings.find_outputs(connection, project.blobs, list(names), None)
        for output_id, (held, size) in found.items():
            yield names[output_id], held, size
        after = page[-1].rank if page else ranks.stop
