"""How commands print."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import batched, islice
from typing import Annotated

import typer
from pydantic_core import to_jsonable_python

from minga.units import harmless

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_STDERR_LINES = 10
_ROWS_IN_A_PART = 1000


def print_json(value: object) -> None:
    print(json.dumps(to_jsonable_python(value), indent=2))


def print_json_list(items: Iterable[object]) -> None:
    """As they come, one to a line."""
    print("[", end="")
    for number, item in enumerate(items):
        print("," * bool(number), json.dumps(to_jsonable_python(item)), sep="\n  ", end="")
    print("\n]")


def local_time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else "-"


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], depths: Sequence[int] = ()
) -> None:
    lines = [[" ".join(harmless(str(cell)).split()) for cell in row] for row in (header, *rows)]
    for row, depth in zip(lines[1:], depths, strict=False):
        row[0] = "  " * depth + row[0]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        )


def print_long_table(header: Sequence[str], rows: Iterator[Sequence[object]]) -> None:
    """As they come, in parts that each have the header."""
    print_table(header, islice(rows, _ROWS_IN_A_PART))
    for part in batched(rows, _ROWS_IN_A_PART, strict=False):
        print_table(header, part)


def print_stderr(title: str, stderr: str) -> None:
    ending = stderr.splitlines()[-_STDERR_LINES:]
    print(harmless("\n  ".join([title, *ending])))
