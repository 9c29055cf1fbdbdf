"""`minga report`."""

from typing import Annotated

import typer

from minga.cli.names import AnyBatch
from minga.cli.output import Json, print_json, print_table
from minga.jobs import report_tables as tables
from minga.jobs.report_tables import Table
from minga.sdk.project import Project
from minga.units import show_flops

commands = typer.Typer(help="Sum up computing, what was learned, and credit.", no_args_is_help=True)


def _percent(text: str | float) -> float:
    return float(str(text).removesuffix("%"))


def _print(table: Table, if_empty: str = "No task has been judged yet.") -> None:
    if table.rows:
        print_table(table.header, table.rows, table.depths)
    if note := table.note if table.rows else if_empty:
        print("\n" * bool(table.rows) + note)


@commands.command()
def time(
    threshold: Annotated[
        float, typer.Option(parser=_percent, metavar="PERCENT", help="Of any one host's time.")
    ] = 0.1,
    as_json: Json = False,
) -> None:
    """Where the time went, by app, version and batch."""
    report = Project().time_report(threshold / 100)
    print_json(report) if as_json else _print(tables.time(report))


@commands.command()
def efficiency(batch: AnyBatch = None, as_json: Json = False) -> None:
    """Each batch's use of CPUs and gain from GPUs."""
    report = Project().efficiency_report(batch)
    if as_json:
        return print_json(report)
    _print(tables.efficiency(report))
    if report.days:
        print()
        _print(tables.gpu_days(report))
    return None


@commands.command()
def memory(batch: AnyBatch = None, as_json: Json = False) -> None:
    """Peaks of memory and disk, against the bounds."""
    report = Project().memory_report(batch)
    print_json(report) if as_json else _print(tables.memory(report))


@commands.command()
def estimates(batch: AnyBatch = None, as_json: Json = False) -> None:
    """What jobs have turned out to need."""
    report = Project().estimates(batch)
    print_json(report) if as_json else _print(tables.estimates(report))


@commands.command()
def versions(as_json: Json = False) -> None:
    """Each version against its predecessor, on the same hosts."""
    report = Project().version_report()
    print_json(report) if as_json else _print(tables.versions(report))


def alarms(
    past: Annotated[bool, typer.Option("--all", help="Also those cleared in 30 days.")] = False,
    secret: Annotated[bool, typer.Option("--secret", help="Print the webhook's.")] = False,
    as_json: Json = False,
) -> None:
    """Show what needs an admin's attention."""
    if secret:
        return print(Project().alarm_secret())
    found = Project().alarms(with_past=past)
    return print_json(found) if as_json else _print(tables.alarms(found), "No alarms.")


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
    if (scales := tables.scales(report)).rows:
        print()
        _print(scales)
    return None


@commands.command()
def usage(batch: AnyBatch = None, as_json: Json = False) -> None:
    """The computing that each batch has taken, by version. Purged jobs count too."""
    rows = Project().usage(batch)
    print_json(rows) if as_json else _print(tables.usage(rows), "No task has been judged yet.")
