"""The files of a program, as its author left them in a folder."""

import mmap
import re
from pathlib import Path
from typing import NamedTuple

from minga.apps.platforms import ANY_UNIX
from minga.errors import MingaError
from minga.protocol.command_line import PASS_THROUGH

FINISH_FILE = "boinc_finish_called"

_API_VERSION = re.compile(rb"API_VERSION_([0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4})")
_GLIBC = re.compile(rb"\0GLIBC_2\.([0-9]{1,2})(?=[.\0])")
_ELF_CPUS = {b"\x03\0": "x86", b"\x3e\0": "x86", b"\x28\0": "ARM", b"\xb7\0": "ARM"}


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


def is_executable(content: Path | bytes) -> bool:
    return isinstance(content, Path) and (
        bool(content.stat().st_mode & 0o100) or content.suffix.lower() in (".exe", ".bat", ".cmd")
    )


class Program(NamedTuple):
    """What can be told of one from its bytes."""

    api_version: str
    """Of BOINC's library, if it links that."""
    min_libc: int
    words: frozenset[str]
    """Those of BOINC's that it mentions."""


def inspect_program(path: Path, platform: str) -> Program:
    start = check_startable(path)
    if (built_for := _built_for(start)) and not _suits(built_for, platform):
        raise MingaError(
            f"{path} is a program for {' on '.join(filter(None, built_for))}, and cannot start on "
            f"{platform}; move it to its own platform's folder, such as x86_64-pc-linux-gnu"
        )
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        api_version = next(iter(_API_VERSION.findall(content)), b"").decode()
        minors = _GLIBC.findall(content) if start.startswith(b"\x7fELF") else []
        words = frozenset(
            word for word in (FINISH_FILE, PASS_THROUGH) if content.find(word.encode()) >= 0
        )
    return Program(api_version, max((200 + int(minor) for minor in minors), default=0), words)


def _built_for(start: bytes) -> tuple[str, str] | None:
    """The system, and the CPU if that is one of the usual ones."""
    if start.startswith(b"\x7fELF"):
        return "Linux", _ELF_CPUS.get(start[18:20], "")
    if start.startswith((b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")):
        return "macOS", "ARM" if start[4:8] == b"\x0c\x00\x00\x01" else ""
    return ("Windows", "") if start.startswith(b"MZ") and b"\0" in start else None


def _suits(built_for: tuple[str, str], platform: str) -> bool:
    system = "Windows" if "windows" in platform else "macOS" if "darwin" in platform else "Linux"
    cpu = "ARM" if platform.startswith(("arm", "aarch")) else "x86" if "86" in platform else "other"
    return platform != ANY_UNIX and built_for in ((system, cpu), (system, ""))
