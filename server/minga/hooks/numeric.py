"""Compares text and CSV files: numbers within a tolerance, and all else but blanks exactly."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, zip_longest
from typing import IO

from minga.units import MB

DEFAULT_RELATIVE = Decimal("1e-6")

_WORD = rb"[\w.+\-\x80-\xff]"
_TOKEN = re.compile(_WORD + rb"+|[^ \r]")
_WORD_BYTES = bytes(byte for byte in range(256) if re.match(_WORD, bytes([byte])))
# A whole number with leading zeros is a label, or the digits after a decimal comma.
_NUMBER = re.compile(rb"[+-]?(?!0\d+$)(\d+\.?\d*|\.\d+)([ed][+-]?\d{1,6})?|[+-]?inf(inity)?", re.I)
_NOT_A_NUMBER = re.compile(rb"[+-]?nan", re.I)
_LONGEST_NUMBER = 5000


def _token_lists(file: IO[bytes]) -> Iterator[list[bytes]]:
    rest = file.read(len(BOM_UTF8)).removeprefix(BOM_UTF8)
    while chunk := file.read(MB):
        text = rest + chunk
        # A word may go on in the next chunk.
        whole = text.rstrip(_WORD_BYTES) or text
        rest = text[len(whole) :]
        yield _TOKEN.findall(whole)
    yield [*_TOKEN.findall(rest), b"\n"]


def _tokens(file: IO[bytes]) -> Iterator[bytes]:
    previous = b"\n"
    for token in chain.from_iterable(_token_lists(file)):
        if token != b"\n" or previous != b"\n":
            yield (previous := token)


def _number(token: bytes) -> Decimal | None:
    if len(token) > _LONGEST_NUMBER or not _NUMBER.fullmatch(token):
        return None
    return Decimal(token.lower().replace(b"d", b"e").decode())


def _are_close(one: bytes, other: bytes, relative: Decimal, absolute: Decimal) -> bool:
    a, b = _number(one), _number(other)
    if a is None or b is None:
        return bool(_NOT_A_NUMBER.fullmatch(one) and _NOT_A_NUMBER.fullmatch(other))
    try:
        if a.is_finite() and b.is_finite():
            return abs(a - b) <= max(absolute, relative * max(abs(a), abs(b)))
    except ArithmeticError:
        return False
    return a == b


def _is_whole(token: bytes) -> bool:
    return token.lstrip(b"+-").isdigit()


def are_alike(
    one: IO[bytes], other: IO[bytes], relative: float | None, absolute: float | None
) -> bool:
    """For files whose bytes differ. Those that are not text are never alike."""
    for_fractions = for_whole = Decimal(repr(relative or 0)), Decimal(repr(absolute or 0))
    if relative is None and absolute is None:
        # Whole numbers are counts and labels, unless a tolerance says otherwise.
        for_fractions = DEFAULT_RELATIVE, Decimal(0)
    return all(
        (a == b and a != b"\0")
        or _are_close(a, b, *(for_whole if _is_whole(a) and _is_whole(b) else for_fractions))
        for a, b in zip_longest(_tokens(one), _tokens(other), fillvalue=b"")
    )
