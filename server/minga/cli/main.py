"""The `minga` command: its subcommands, and how it fails."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from minga.cli import reports, results, server, steering, work
from minga.errors import MingaError

cli = typer.Typer(
    help="A volunteer-computing project server for stock BOINC clients.",
    no_args_is_help=True,
    rich_markup_mode=None,
    add_completion=False,
    pretty_exceptions_enable=False,
)
cli.add_typer(server.commands)
cli.add_typer(work.commands)
cli.add_typer(steering.commands)
cli.add_typer(results.commands)
cli.add_typer(reports.commands, name="report")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"minga {version('minga')}")
        raise typer.Exit


@cli.callback()
def _options(_: Annotated[bool, typer.Option("--version", callback=_show_version)] = False) -> None:
    pass


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        cli(prog_name="minga")
    except MingaError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(
            f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}"
        )
