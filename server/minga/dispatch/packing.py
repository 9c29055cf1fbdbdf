"""Chooses among tasks of different widths, so that together they fill a host's idle cores."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple


class Piece(NamedTuple):
    cores: int
    available: int
    priority: int


def _fullest(stock: Counter[int], cores: int) -> int:
    """The most cores that some of the tasks add up to. Bit n of `sums` says that n is possible."""
    sums, within = 1, (2 << cores) - 1
    for width, available in stock.items():
        left, step = min(available, cores // width), 1
        while left > 0:
            step = min(step, left)
            sums |= (sums << width * step) & within
            left, step = left - step, 2 * step
    return sums.bit_length() - 1


def first_to_pack(pieces: Sequence[Piece], idle_cores: int) -> int:
    """The index of the earliest piece that is part of a fullest mix. Priority comes before that."""
    stock: Counter[int] = Counter()
    for piece in pieces:
        stock[piece.cores] += piece.available
    first_of_width: dict[int, int] = {}
    for index, piece in enumerate(pieces):
        if piece.priority >= pieces[0].priority:
            first_of_width.setdefault(piece.cores, index)

    def filled_with(width: int) -> int:
        return width + _fullest(stock - Counter({width: 1}), idle_cores - width)

    return first_of_width[max(first_of_width, key=filled_with)]
