"""Draws the turns of `bench.scale` as SVG."""

from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path

from jinja2 import Environment


def plot(rates: Mapping[str, Sequence[float]], stages: Sequence[tuple[str, int]]) -> str:
    """Each stage has a name, and the number of its first turn."""
    top = 200 * ceil(max(map(max, rates.values())) / 200)
    step = 800 / max(map(len, rates.values()))
    drawing = Path(__file__).with_name("turns.svg").read_text()
    template = Environment(autoescape=True).from_string(drawing)
    return template.render(rates=rates, stages=stages, top=top, step=step)
