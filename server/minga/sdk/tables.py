"""Jobs from a list of files, or from a table as people save it."""

import csv
import json
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import Any

import webencodings

from minga.errors import MingaError, suggest
from minga.jobs.spec import JOB_KEYS, LINE, is_remote

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 20
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

Job = dict[str, Any]


def jobs_for_files(paths: Sequence[Path], inputs: Sequence[str]) -> Iterator[Job]:
    """A folder stands for the files in it, unless the input is a folder."""
    if len(inputs) != 1:
        raise MingaError(
            f"files can fill only one input, and this app needs {', '.join(inputs) or 'none'}; "
            "give those that all jobs share with --input NAME=PATH, or list the jobs in a --table"
        )
    if not inputs[0].endswith("/"):
        paths = [file for path in paths for file in _files_at(path)]
    for path, name in zip(paths, _names(paths), strict=True):
        yield {"name": name, inputs[0]: path}


def _names(paths: Sequence[Path]) -> list[str]:
    """Each is the shortest that tells which file it is: a stem, a name, or folders and a name."""
    names, depth = [path.stem or "job" for path in paths], 0
    while shared := {name for name, n in Counter(map(str.casefold, names)).items() if n > 1}:
        depth += 1
        for index, path in enumerate(paths):
            if names[index].casefold() in shared:
                if depth >= len(parts := path.absolute().parts):
                    raise MingaError(
                        f"{path} is given twice, or differs from another file only in letter "
                        "case; name such jobs in a --table"
                    )
                names[index] = "_".join(parts[-depth:])
    return names


def _files_at(path: Path) -> list[Path]:
    from minga.apps.program_files import files_in

    if not path.is_dir():
        return [path]
    if files := list(files_in(path).values()):
        return files
    raise MingaError(f"the folder {path} holds no files")


def jobs_in_table(
    path: Path,
    inputs: Sequence[str],
    parameters: Collection[str] = (),
    find: Callable[[str], str] | None = None,
) -> Iterator[Job]:
    """CSV or JSON Lines. Unless `find` is given, inputs are sought beside the table, then here."""
    keys = {name.rstrip("/").casefold(): name for name in inputs}
    keys |= {key.casefold(): key for key in (*parameters, *JOB_KEYS, *inputs)}
    find = find or _finder(path.parent)
    try:
        lines = _lines(path)
        start = list(islice(lines, _MAX_TITLE_LINES))
        is_json = "".join(start).lstrip().startswith(("{", "[{", "[\n", "[\r"))
        for row in (
            _json_rows(chain(start, lines), keys, parameters)
            if is_json
            else _csv_rows(start, lines, keys)
        ):
            for name in inputs:
                if type(written := row.get(name)) is str:
                    row[name] = find(written)
            yield row
    except MingaError as error:
        raise MingaError(f"{path}: {error}") from None


def _lines(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        if file.peek(4).startswith(_WORKBOOKS):
            raise MingaError('it is a workbook or an archive; save it as "CSV UTF-8"')
        _, encoding = webencodings.decode(file.peek(4)[:4], "utf-8")
        text = TextIOWrapper(file, encoding.codec_info.name, "replace", newline="")
        for number, line in enumerate(text, 1):
            if "\ufffd" in line or "\0" in line:
                raise MingaError(f'line {number} is not text in UTF-8; save it as "CSV UTF-8"')
            yield line.removeprefix("\ufeff")


def _finder(folder: Path) -> Callable[[str], str]:
    @lru_cache(10_000)
    def find(written: str) -> str:
        if is_remote(written := written.strip()):
            return written
        # Windows writes backslashes, and macOS may store an accent apart from its letter.
        slashed = os.path.expanduser(written.replace("\\", "/"))  # noqa: PTH111
        spellings = written, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))
        places = (base / spelling for base in (folder, Path()) for spelling in spellings)
        return str(next(filter(os.path.exists, places), written))

    return find


def _key(heading: str, keys: dict[str, str], line: int) -> str:
    if key := keys.get(heading.strip().casefold()):
        return key
    raise MingaError(
        f"line {line}: {heading!r} is not an input or a setting; {suggest(heading, keys.values())}"
    )


def _json_rows(
    lines: Iterable[str], keys: dict[str, str], parameters: Collection[str]
) -> Iterator[Job]:
    # Numbers stay as they were typed, so that an argument such as 1e5 is passed as it is.
    decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode
    for line, text in enumerate(lines, 1):
        if not text.strip():
            continue
        try:
            row = decode(text)
        except ValueError, RecursionError:
            row = None
        if not isinstance(row, dict):
            raise MingaError(f"line {line} is not a JSON object; put each job on one line")
        job = {keys.get(key) or _key(key, keys, line): value for key, value in row.items()}
        if len(job) < len(row):
            raise MingaError(f"line {line} gives one key twice")
        if type(words := job.get("args")) is list and bool in map(type, words):
            job["args"] = [json.dumps(word) if type(word) is bool else word for word in words]
        for key in parameters:
            if not isinstance(value := job.get(key, ""), str | bool):
                raise MingaError(f"line {line}: {key} must be text or a number, to be an argument")
            if isinstance(value, bool):
                job[key] = json.dumps(value)
        job[LINE] = line
        yield job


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


def _csv_rows(start: list[str], rest: Iterable[str], keys: dict[str, str]) -> Iterator[Job]:
    skipped, separator = _find_header(start, keys)
    # A table that was copied from a page may end in a Markdown fence.
    lines = ("" if line.strip() == "```" else line for line in chain(start[skipped:], rest))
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
    is_plain = None not in columns
    for line, cells in rows:
        if not is_plain or len(cells) > len(columns):
            _check_headed(cells, columns, line)
        row: dict[Any, Any] = dict(zip(columns, map(str.strip, cells), strict=False))
        if not is_plain or "" in row.values():
            row = {column: value for column, value in row.items() if column and value}
        if row:
            row[LINE] = line
            yield row


def _check_headed(cells: list[str], columns: list[str | None], line: int) -> None:
    for index, value in enumerate(map(str.strip, cells)):
        has_heading = index < len(columns) and columns[index]
        # pandas and R number their rows in a first column that has no heading.
        if value and not has_heading and not (index == 0 and value.isdigit()):
            raise MingaError(
                f"line {line}: {value!r} is under no heading; name its column, or put quotes "
                "around a cell that holds the separator"
            )
