"""`minga simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from minga.cli.output import Json, print_json, print_table
from minga.errors import MingaError
from minga.units import settings_from, show_duration

commands = typer.Typer()


@commands.command()
def simulate(
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="The policy to compare with the usual."),
    ] = None,
    app: Annotated[Path | None, typer.Option(help="An app folder, for its settings.")] = None,
    jobs: Annotated[int, typer.Option(min=1, max=200_000)] = 1000,
    hosts: Annotated[int, typer.Option(min=2, max=20_000)] = 500,
    speed_spread: Annotated[float, typer.Option(min=1, max=1000, help="Fastest / slowest.")] = 30,
    vanishing: Annotated[float, typer.Option(min=0, max=90, help="Percent of hosts.")] = 5,
    errors: Annotated[float, typer.Option(min=0, max=90, help="Percent of tasks.")] = 2,
    seed: Annotated[int, typer.Option(min=1)] = 1,
    plot: Annotated[Path | None, typer.Option(help="An SVG file to write.")] = None,
    as_json: Json = False,
) -> None:
    """Run a batch on a virtual fleet, under the real rules. It needs no project."""
    from minga.simulation import plot as plotting
    from minga.simulation.fleet import Conditions
    from minga.simulation.policies import compare

    if plot and plot.suffix.lower() != ".svg":
        raise MingaError(f"the plot is SVG; name it {plot.with_suffix('.svg')}")
    conditions = Conditions(hosts, speed_spread, vanishing / 100, errors / 100, seed)
    outcomes = compare(app, settings_from(changes or []), jobs, conditions)
    if plot:
        plot.write_text(plotting.plot(outcomes), "utf-8")
    if as_json:
        return print_json(outcomes)
    return print_table(
        ["policy", "half ended", "90% ended", "all ended", "extra computing"],
        (
            [
                name,
                *(show_duration(outcome.ended_at[percent - 1]) for percent in (50, 90, 100)),
                f"{outcome.extra_computing:+.1%}",
            ]
            for name, outcome in outcomes.items()
        ),
    )
