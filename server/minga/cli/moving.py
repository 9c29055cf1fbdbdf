"""The commands for a project that comes from BOINC."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from minga.cli.output import Json, print_json, print_table
from minga.errors import MingaError
from minga.sdk.transport import Transport
from minga.units import counted, harmless

if TYPE_CHECKING:
    from minga.boinc.importing.report import Report

commands = typer.Typer()


@commands.command()
def import_boinc(
    source: Annotated[Path, typer.Argument(help="The BOINC project's folder, with config.xml.")],
    into: Annotated[
        Path | None,
        typer.Option(help="The new project's folder. By default, MINGA_PROJECT or here."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would move.")] = False,
    boinc_database: Annotated[
        str | None,
        typer.Option(metavar="mysql://USER:PASSWORD@HOST/NAME", help="In place of config.xml's."),
    ] = None,
    email: Annotated[str, typer.Option(help="The first admin's log-in.")] = "admin@minga.invalid",
    database_url: Annotated[str | None, typer.Option(help="Your own PostgreSQL.")] = None,
    as_json: Json = False,
) -> None:
    """Make a project from a BOINC project's folder and database, which are only read."""
    from minga.boinc.importing.run import Wishes, import_project
    from minga.cli.database import explaining_database_errors
    from minga.cli.progress import stages

    target = None if dry_run else into or Path(os.environ.get("MINGA_PROJECT") or ".")
    notes: list[str] = []
    try:
        with explaining_database_errors(), stages() as progress:
            wishes = Wishes(source, target, boinc_database, database_url, email)
            report = import_project(wishes, notes, progress)
    except MingaError:
        for note in notes:
            _warn(note)
        raise
    print_json(report) if as_json else _print_report(report)


def _print_report(report: Report) -> None:
    print(harmless(f"{report.name}, at {report.url}\n"))
    columns = 3 if report.folder else 2
    print_table(
        ["", "in BOINC", "in Minga"][:columns],
        (
            [what, f"{each.in_boinc:,.0f}", f"{each.in_minga:,.0f}"][:columns]
            for what, each in report.amounts.items()
        ),
    )
    if report.notes:
        print(harmless("\n- ".join(["\nTo look at:", *report.notes])))
    if not report.folder:
        print("\nNothing was written. Run it without --dry-run to move.")
        return
    password = f"{report.password} (shown only now)" if report.password else "as it was in BOINC"
    print(
        f"\nAdmin log-in for {report.url}admin{', a new account' * bool(report.password)}:\n"
        f"  email:    {report.email}\n  password: {password}\n\n"
        f"With BOINC and its web server stopped, start Minga:\n  cd {report.folder} && minga up"
    )


def _warn(note: str) -> None:
    print(harmless(f"note: {note}"), file=sys.stderr)


@commands.command(context_settings={"ignore_unknown_options": True})
def create_work(
    words: Annotated[list[str], typer.Argument(metavar="--appname APP [FLAG...] [FILE...]")],
) -> None:
    """Submit jobs with the flags of BOINC's create_work, --stdin included."""
    from minga.boinc.create_work import read_command
    from minga.sdk.like_boinc import WorkCreator

    flags = read_command(words)
    creator = WorkCreator(Transport(None, None), flags, _warn)
    is_many = "stdin" in flags.given
    for made in creator.create_many(sys.stdin) if is_many else [creator.create_one()]:
        if made.is_repeat:
            _warn(f"the batch {made.batch} has these jobs already; none was added")
        else:
            print(f"Submitted {counted(made.jobs, 'job')} to the batch {made.batch}")


@commands.command()
def stage_file(
    paths: Annotated[list[Path], typer.Argument(help="Files, or folders of them.")],
    copy: Annotated[bool, typer.Option("--copy", help="Leave the originals in place.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Name each file.")] = False,
    _gzip: Annotated[bool, typer.Option("--gzip", help="Has no effect.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Unstage these names.")] = False,
) -> None:
    """Move files to the server, for create-work to name."""
    from minga.sdk.like_boinc import stage_files

    api = Transport(None, None)
    if remove:
        for path in paths:
            api.call("DELETE", "staged", params={"name": path.name})
        return
    files = [
        file
        for path in paths
        for file in (sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path])
    ]
    stage_files(api, files)
    for file in files:
        if not copy:
            file.unlink(missing_ok=True)
        if verbose:
            print(harmless(f"Staged {file.name}"))
