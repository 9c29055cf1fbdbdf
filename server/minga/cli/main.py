"""The `minga` command: its subcommands, and how it fails."""

import sys
from typing import Annotated

import typer

from minga.cli import (
    access,
    apps,
    batches,
    hosts,
    jobs,
    moving,
    reports,
    results,
    server,
    simulating,
    steering,
    submitting,
    upkeep,
)
from minga.errors import MingaError

cli = typer.Typer(
    help="A volunteer-computing project server for stock BOINC clients.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _module in (server, submitting, batches, jobs, steering, results, simulating, moving, upkeep):
    cli.add_typer(_module.commands)
cli.add_typer(apps.commands, name="app")
cli.add_typer(apps.key_commands, name="key")
cli.add_typer(hosts.commands, name="host")
cli.add_typer(access.submitter_commands, name="submitter")
cli.add_typer(access.token_commands, name="token")
cli.add_typer(reports.commands, name="report")
cli.command()(reports.alarms)
cli.command()(access.password_link)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"minga {version('minga')}")
        raise typer.Exit


@cli.callback()
def _options(_: Annotated[bool, typer.Option("--version", callback=_show_version)] = False) -> None:
    pass


def run() -> None:
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    try:
        cli(prog_name="minga")
    except MingaError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(
            f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}"
        )
