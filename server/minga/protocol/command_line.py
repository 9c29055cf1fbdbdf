"""Writes arguments so that the client's own splitter gives them back exactly.

It splits on blanks. A word that starts with a quote runs to the next such quote. Nothing escapes.
"""

import re
from collections.abc import Sequence
from enum import IntEnum

MAX_WORDS = 90
"""The client's array holds 100, unguarded, and it adds a few of its own."""
MAX_BYTES = 60_000
PASS_THROUGH = "--passthrough_child"
"""BOINC's wrapper hands the words after this to its program."""

_PLAIN_WORD = r"(?!--(?:verbose|config|dockerfile|sporadic)(?: |$))[A-Za-z0-9_.,:=+/@-]++"
"""Those four options are docker_wrapper's own."""
_PLAIN = re.compile(rf"{_PLAIN_WORD}(?: {_PLAIN_WORD}){{0,{MAX_WORDS - 1}}}+")
_WRAPPERS_LINE_LIMIT = 900
_WINDOWS_LINE_LIMIT = 30_000
_WORD = re.compile("\"[^\"]*\"|'[^']*'|[^ ]+")


class Oddness(IntEnum):
    """What it takes to carry a command line."""

    PLAIN = 0
    """BOINC's wrappers split a line again, or hand it to a shell, in short buffers."""
    PORTABLE = 1
    UNIX_ONLY = 2
    """Windows knows no single quotes, escapes with backslashes, and has its own code pages."""


def is_plain(line: str) -> bool:
    """Every starter takes it as it stands, and its words have one blank between them."""
    return len(line) <= _WRAPPERS_LINE_LIMIT and _PLAIN.fullmatch(line) is not None


def oddness(line: str) -> Oddness:
    if not line or is_plain(line):
        return Oddness.PLAIN
    is_portable = (
        line.isascii()
        and len(line) < _WINDOWS_LINE_LIMIT
        and '\\"' not in line
        and not any('"' in word for word in split_arguments(line))
    )
    return Oddness.PORTABLE if is_portable else Oddness.UNIX_ONLY


def join_arguments(arguments: Sequence[str]) -> str:
    if len(arguments) > MAX_WORDS:
        raise ValueError(f"BOINC clients pass at most {MAX_WORDS} arguments; put them in a file")
    line = " ".join(map(_quote, arguments))
    if len(line.replace(">", "&gt;").encode()) > MAX_BYTES:
        raise ValueError(f"the arguments are over {MAX_BYTES:,} bytes; put them in a file")
    return line


def _quote(word: str) -> str:
    if not word:
        raise ValueError("BOINC clients cannot pass an empty argument; put it in a file")
    if "<" in word or "&" in word or not word.isprintable():
        raise ValueError(
            f"BOINC clients garble <, & and control characters, as in {word!r}; put it in a file"
        )
    if " " not in word and word[0] not in "'\"" and word.isascii():
        return word
    for quote in "\"'":
        if quote not in word:
            return quote + word + quote
    raise ValueError(f"BOINC clients cannot pass both kinds of quote in {word!r}; put it in a file")


def split_arguments(line: str) -> list[str]:
    return [word[1:-1] if word[0] in "'\"" else word for word in _WORD.findall(line)]
