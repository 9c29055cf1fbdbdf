"""Jobs from a list of files, or from a table as people save it."""

import csv
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from minga.errors import MingaError, suggest
from minga.jobs.spec import JOB_KEYS

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 20

Job = dict[str, Any]


def jobs_for_files(paths: Sequence[Path], inputs: Sequence[str]) -> Iterator[Job]:
    """Each job is named after its file, with the ending if that is needed to tell them apart."""
    if len(inputs) != 1:
        raise MingaError(f"this app has {len(inputs)} inputs, so list its jobs in a --table")
    stems = Counter(path.stem.casefold() for path in paths)
    used: set[str] = set()
    for path in paths:
        base = path.stem if stems[path.stem.casefold()] == 1 else path.name
        name, copy = base, 1
        while name.casefold() in used:
            name = f"{base}-{(copy := copy + 1)}"
        used.add(name.casefold())
        yield {"name": name, inputs[0]: path}


def jobs_in_table(path: Path, inputs: Sequence[str]) -> Iterator[Job]:
    """CSV or JSON Lines. Inputs' paths are relative to the table, or else to the current folder."""
    keys = {key.casefold(): key for key in (*JOB_KEYS, *inputs)}
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            is_json = file.read(4096).lstrip().startswith(("{", "["))
            file.seek(0)
            for row in _json_rows(file, keys) if is_json else _csv_rows(file, keys):
                for name in inputs:
                    if isinstance(row.get(name), str):
                        beside = path.parent / row[name].strip()
                        row[name] = beside if beside.exists() else row[name].strip()
                yield row
    except UnicodeDecodeError:
        raise MingaError(f'{path} is not text in UTF-8; save it as "CSV UTF-8"') from None
    except MingaError as error:
        raise MingaError(f"{path}: {error}") from None


def _key(heading: str, keys: dict[str, str], line: int) -> str:
    if key := keys.get(heading.strip().casefold()):
        return key
    raise MingaError(
        f"line {line}: {heading!r} is not an input or a setting; {suggest(heading, keys.values())}"
    )


def _json_rows(file: TextIO, keys: dict[str, str]) -> Iterator[Job]:
    for line, text in enumerate(file, 1):
        if not text.strip():
            continue
        try:
            # Numbers stay as they were typed, so that an argument such as 1e5 is passed as it is.
            row = json.loads(text, parse_float=str, parse_int=str)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise MingaError(f"line {line} is not a JSON object; put each job on one line")
        yield {_key(heading, keys, line): value for heading, value in row.items()}


def _find_header(lines: list[str], keys: dict[str, str]) -> tuple[int, str]:
    """The first line with the most known headings, and the separator that gives them."""

    def known(place: tuple[int, str]) -> int:
        cells = next(csv.reader([lines[place[0]]], delimiter=place[1], skipinitialspace=True), [])
        return len({cell.strip().casefold() for cell in cells} & keys.keys())

    places = [(index, separator) for index in range(len(lines)) for separator in _SEPARATORS]
    best = max(places, key=known, default=None)
    if not best or not known(best):
        raise MingaError(
            f"it has no header; name its columns from {', '.join(sorted(keys.values()))}"
        )
    return best


def _csv_rows(file: TextIO, keys: dict[str, str]) -> Iterator[Job]:
    start = list(islice(file, _MAX_TITLE_LINES))
    skipped, separator = _find_header(start, keys)
    # A table that was copied from a page may end in a Markdown fence.
    lines = ("" if line.strip() == "```" else line for line in chain(start[skipped:], file))
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        yield from _by_heading(((skipped + rows.line_num, cells) for cells in rows), keys)
    except csv.Error as error:
        raise MingaError(
            f'line {skipped + rows.line_num}: {error}; a cell that starts with " must end with '
            "one, so group arguments with '"
        ) from None


def _by_heading(rows: Iterator[tuple[int, list[str]]], keys: dict[str, str]) -> Iterator[Job]:
    line, header = next(rows)
    columns = [_key(cell, keys, line) if cell.strip() else None for cell in header]
    for heading, count in Counter(filter(None, columns)).items():
        if count > 1:
            raise MingaError(f"line {line}: there are two columns named {heading!r}")
    for line, cells in rows:
        row = {}
        for index, cell in enumerate(cells):
            column, value = columns[index] if index < len(columns) else None, cell.strip()
            if column and value:
                row[column] = value
            # pandas and R number their rows in a first column that has no heading.
            elif value and not (index == 0 and value.isdigit()):
                raise MingaError(
                    f"line {line}: {value!r} is under no heading; name its column, or put quotes "
                    "around a cell that holds the separator"
                )
        if row:
            yield row
