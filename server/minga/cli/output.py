"""How commands print."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated

import typer
from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from minga.errors import MingaError

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def print_json(value: object) -> None:
    print(json.dumps(to_jsonable_python(value), indent=2))


def harmless(text: str) -> str:
    """Volunteers' text must not steer the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def local_time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else "-"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, *([" ".join(harmless(str(cell)).split()) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        )


@contextmanager
def progress_bar() -> Iterator[Progress]:
    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, redirect_stdout=Console().is_terminal) as progress:
        yield progress


def settings_from(pairs: Iterable[str]) -> dict[str, str | None]:
    """Read KEY=VALUE words. An empty value clears the setting."""
    settings = {}
    for pair in pairs:
        key, has_sign, value = pair.partition("=")
        if not has_sign:
            raise MingaError(f"{pair!r} is not KEY=VALUE; write it with no blanks around the =")
        settings[key.strip()] = value.strip() or None
    return settings
