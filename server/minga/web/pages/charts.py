"""Lays out charts of figures over time, on a canvas of 100 by 100."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from math import floor, log10
from typing import Any, NamedTuple

Points = Sequence[tuple[datetime, float]]
_MOST_TIPS = 80
_HOUR = timedelta(hours=1)


class Tip(NamedTuple):
    left: float
    width: float
    text: str


class Chart(NamedTuple):
    lines: dict[str, str]
    """The points of each, for a polyline."""
    area: str
    """Under the line, if there is only one."""
    levels: list[str]
    """From the top down."""
    moments: list[str]
    tips: list[Tip]


def sampled(samples: Sequence[Any], column: str) -> Points:
    return [(sample.taken_at, getattr(sample, column)) for sample in samples]


def hourly(samples: Sequence[Any], column: str) -> Points:
    """The growth of a running total."""
    steps = pairwise(sampled(samples, column))
    return [(end, max(0, b - a) / ((end - start) / _HOUR)) for (start, a), (end, b) in steps]


def _round_up(amount: float) -> float:
    if amount <= 0:
        return 2
    unit = 10.0 ** floor(log10(amount))
    return next(step * unit for step in (1, 2, 4, 6, 8, 10, 20) if step * unit >= amount)


def chart(series: Mapping[str, Points], show: Callable[[float], str]) -> Chart | None:
    """None until there is a span of time to draw."""
    every = sorted((at, name, value) for name, points in series.items() for at, value in points)
    if not every or not (span := every[-1][0] - every[0][0]):
        return None
    start, top = every[0][0], _round_up(max(value for _, _, value in every))
    clock = "%a %H:%M UTC" if span <= timedelta(days=3) else "%d %b %Y"
    lines = {
        name: " ".join(
            f"{100 * (at - start) / span:.2f},{100 - 100 * v / top:.2f}" for at, v in points
        )
        for name, points in series.items()
    }
    columns: dict[int, dict[str, str]] = {}
    for at, name, value in every:
        column = columns.setdefault(round((at - start) / span * _MOST_TIPS), {})
        column.update({"": f"{at:{clock}}", name: f"{name}: {show(value)}"})
    places = [100 * column / _MOST_TIPS for column in columns]
    edges = [0, *((a + b) / 2 for a, b in pairwise(places)), 100]
    return Chart(
        lines,
        f"0,100 {' '.join(lines.values())} 100,100" if len(lines) == 1 else "",
        [show(top), show(top / 2), "0"],
        [f"{start:{clock}}".removesuffix(" UTC"), f"{start + span:{clock}}"],
        [
            Tip(left, right - left, "\n".join(column.values()))
            for left, right, column in zip(edges, edges[1:], columns.values(), strict=False)
        ],
    )
