"""The files of a program, as its author left them in a folder."""

import re
from pathlib import Path

from minga.errors import MingaError


def is_litter(path: Path) -> bool:
    return any(part.startswith(".") or part in ("__pycache__", "Thumbs.db") for part in path.parts)


def files_in(folder: Path) -> dict[str, Path]:
    return {
        path.relative_to(folder).as_posix(): path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not is_litter(path.relative_to(folder))
    }


def check_startable(path: Path) -> bytes:
    """Return the program's first bytes."""
    with path.open("rb") as file:
        start = file.read(256)
    if not start:
        raise MingaError(f"{path} is empty")
    if re.match(rb"\xef\xbb\xbf#!|#![^\n]*\r\n", start):
        raise MingaError(
            f"{path} has Windows line ends or a byte order mark, so Linux and macOS cannot "
            "start it; save it as UTF-8 with LF"
        )
    return start
