"""Draws how batches got on, as SVG."""

from collections.abc import Mapping
from math import ceil, floor, log10

from jinja2 import Environment, FileSystemLoader

from minga.bundle import TEMPLATES
from minga.simulation.experiment import Outcome
from minga.units import HOUR


def plot(outcomes: Mapping[str, Outcome]) -> str:
    longest = max(outcome.seconds for outcome in outcomes.values()) / HOUR
    power = 10 ** floor(log10(longest / 6))
    step = next(power * each for each in (1, 2, 5, 10) if 6 * power * each >= longest)
    ticks = [step * number for number in range(ceil(longest / step) + 1)]
    curves = {
        name: [0, *(moment / HOUR / ticks[-1] for moment in outcome.ended_at)]
        for name, outcome in outcomes.items()
    }
    templates = Environment(loader=FileSystemLoader(TEMPLATES), autoescape=True, trim_blocks=True)
    return templates.get_template("progress.svg").render(ticks=ticks, curves=curves)
