"""What each remote call has at hand."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, BinaryIO

from sqlalchemy import Row

from minga.accounts.callers import Caller
from minga.accounts.output_passes import issue_passes
from minga.actions import audit
from minga.db.engine import Connection
from minga.errors import MingaError
from minga.files.blobs import BlobStore
from minga.jobs.status import find_batch
from minga.lookups import batches
from minga.protocol.hand_written import Section


@dataclass
class Call:
    request: Section
    token: str
    caller: Caller
    connection: Connection
    blobs: BlobStore
    now: datetime
    files: Mapping[str, BinaryIO]

    async def batch(self, within: Section | None = None) -> Row[Any]:
        """The one that the request names, by id or else by name."""
        given, own = within or self.request, self.caller.only_own
        if number := whole_number(given, "batch_id"):
            name = (await batches.by_id(self.connection, min(number, 2**31 - 1), own)).name
        elif not (name := given.text("batch_name")):
            raise MingaError("give a batch_id or a batch_name")
        return await find_batch(self.connection, name, own)

    async def allow_outputs(self, subjects: Iterable[object]) -> None:
        await issue_passes(self.connection, self.token, subjects, self.now)

    async def audit(self, what: str) -> None:
        await audit.record(self.connection, self.caller.id, f"{self.request.tag}: {what}", None)


def whole_number(given: Section, tag: str) -> int:
    return int(max(0, min(given.number(tag) or 0, 10**18)))
