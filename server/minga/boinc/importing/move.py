"""What the steps of an import share."""

from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

import asyncpg

from minga.boinc.importing.config import Config
from minga.boinc.importing.report import Report
from minga.boinc.importing.source import Rows, Source
from minga.db.engine import Connection, copy_records
from minga.db.states import CreditOwner
from minga.errors import MingaError
from minga.files.blobs import BlobStore
from minga.units import Progress


@dataclass
class Reading:
    """All that a dry run has."""

    config: Config
    source: Source
    report: Report
    progress: Progress
    now: datetime
    _troubles: Counter[str] = field(default_factory=Counter, init=False)
    _examples: dict[str, object] = field(default_factory=dict, init=False)

    def trouble(self, what: str, example: object) -> None:
        """For what may befall many rows. Each kind gets one note."""
        self._troubles[what] += 1
        self._examples.setdefault(what, example)

    def note_troubles(self) -> None:
        for what, count in self._troubles.items():
            self.report.notes.append(f"{what}: {count:,}, such as {self._examples[what]}")

    async def pages(
        self, what: str, ids: str, size: int, *queries: str
    ) -> AsyncIterator[list[Rows]]:
        done = 0
        async for page in self.source.pages(ids, size, *queries):
            yield page
            self.progress(
                what, done := done + len(page[0]), int(self.report.amounts[what].in_boinc)
            )


@dataclass
class Move(Reading):
    connection: Connection
    blobs: BlobStore

    async def copy(self, table: str, columns: str, records: Rows) -> None:
        try:
            await copy_records(self.connection, table, columns, records)
        except asyncpg.UniqueViolationError as error:
            clash = (
                error.constraint_name if "_key_key" in str(error.constraint_name) else error.detail
            )
            raise MingaError(f"two of BOINC's {table} clash ({clash}); change one there") from None

    async def copy_credit(self, owner: CreditOwner, rows: Rows) -> None:
        """Each row starts with an id, a total, a recent average and that one's time."""
        totals = [
            (owner.value, row[0], row[1], max(row[2], 0), self.past(row[3]), row[1])
            for row in rows
            if row[1] > 0
        ]
        await self.copy("credit_totals", "owner id total recent updated_at purged", totals)

    def past(self, seconds: float) -> datetime:
        return min(moment(seconds), self.now)


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
