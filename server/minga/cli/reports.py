"""`minga report`."""

from typing import Annotated

import typer

from minga.cli.output import Json, print_json, print_table
from minga.sdk.project import Project
from minga.units import show_duration, show_flops, show_size

commands = typer.Typer(help="Sum up credit and computing.", no_args_is_help=True)


@commands.command()
def credit(
    top: Annotated[int, typer.Option(min=1, help="How many teams, volunteers and hosts.")] = 10,
    as_json: Json = False,
) -> None:
    """The project's speed, its versions' scales, and who has earned most."""
    report = Project().credit_report(top)
    if as_json:
        return print_json(report)
    print(f"The project computes at {show_flops(report.project_flops)}.")
    for title in ("app", "team", "volunteer", "host"):
        if earners := getattr(report, f"{title}s"):
            print()
            rows = ([e.name, e.id, f"{e.total:,.2f}", f"{e.recent:,.2f}"] for e in earners)
            print_table([title, "id", "credit", "recent, a day"], rows)
    if scales := [(app, version) for app in report.apps for version in app.versions]:
        print()
        print_table(
            ["version", "resource", "valid tasks", "mean PFC", "scale", "min_avg_pfc"],
            (
                [
                    *(f"{app.name}/{each.version}", each.resource, f"{each.samples:,}"),
                    *(
                        f"{x:.4g}" if x else "-"
                        for x in (each.mean_pfc, each.scale, app.min_avg_pfc)
                    ),
                ]
                for app, each in scales
            ),
        )
    return None


@commands.command()
def usage(batch: Annotated[str | None, typer.Argument()] = None, as_json: Json = False) -> None:
    """The computing that each batch has taken, by version. Purged jobs count too."""
    rows = Project().usage(batch)
    if as_json:
        return print_json(rows)
    header = "batch|version|tasks|valid|elapsed|cpu time|credit|peak working set|peak disk"
    return print_table(
        header.split("|"),
        (
            [
                *(row.batch, row.version, f"{row.tasks:,}", f"{row.valid:,}"),
                *(
                    show_duration(row.elapsed_time),
                    show_duration(row.cpu_time),
                    f"{row.credit:,.2f}",
                ),
                *(
                    show_size(size) if size else "-"
                    for size in (row.peak_working_set, row.peak_disk)
                ),
            ]
            for row in rows
        ),
    )
