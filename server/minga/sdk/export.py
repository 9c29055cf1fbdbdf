"""Writes a batch's jobs as CSV."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from minga.errors import MingaError
from minga.jobs.views import JobUsage

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def _as_text(cell: object) -> object:
    """A spreadsheet would run it otherwise."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_csv(jobs: Iterable[JobUsage], file: TextIO, *, with_header: bool = True) -> int:
    """Return how many jobs there were."""
    writer, count = csv.writer(file), 0
    if with_header:
        writer.writerow(JobUsage.model_fields)
    for job in jobs:
        writer.writerow(map(_as_text, job.model_dump(mode="json").values()))
        count += 1
    return count


def check_replaceable(path: Path) -> None:
    if path.is_file():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            if file.readline(1000).strip() not in ("", ",".join(JobUsage.model_fields)):
                raise MingaError(
                    f"{path} exists, and is not an earlier export; choose another name"
                )
