"""`minga submit`."""

from pathlib import Path
from typing import Annotated

import typer

from minga.cli.batches import fetch_into, require_results
from minga.cli.names import AppName
from minga.cli.output import Json, print_json
from minga.errors import MingaError
from minga.sdk.project import Project
from minga.units import counted, settings_from

commands = typer.Typer()


@commands.command()
def submit(
    app: AppName,
    files: Annotated[
        list[Path] | None, typer.Argument(help="A job for each file, also of those in a folder.")
    ] = None,
    table: Annotated[
        Path | None, typer.Option(help="CSV or JSON Lines: a job for each row.")
    ] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUES", help="A job for each of a,b,c or 1..100 or 0..1:0.25."),
    ] = None,
    args: Annotated[
        str | None,
        typer.Option(help="The program's arguments. {KEY} is a swept value or a column."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", "--input", metavar="KEY=VALUE", help="For every job."),
    ] = None,
    batch: Annotated[str | None, typer.Option(help="A new batch's name, or one to add to.")] = None,
    broadcast: Annotated[bool, typer.Option("--broadcast", help="Once on every host.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Until every job has ended.")] = False,
    fetch: Annotated[Path | None, typer.Option(help="Wait, then save the outputs here.")] = None,
    as_json: Json = False,
) -> None:
    """Submit jobs: all of them or, if any is wrong, none."""
    from minga.sdk.gathering import gather_jobs
    from minga.sdk.submission import OfFixedFiles
    from minga.sdk.sweeps import values_in

    if files and table:
        raise MingaError("give either input files or --table FILE")
    if not (files or table or sweep or settings or args is not None):
        raise MingaError("give input files, --table FILE, --sweep KEY=VALUES or --args TEXT")
    if broadcast and (wait or fetch):
        raise MingaError("a broadcast goes on until it is cancelled, so it cannot be waited for")
    project, shared = Project(), settings_from(settings or [])
    swept = {key: values_in(text or "") for key, text in settings_from(sweep or []).items()}
    jobs = gather_jobs(project.app(app).inputs, files or [], table, swept, args, shared)
    submitted = project.submit(app, OfFixedFiles(jobs), batch, broadcast=broadcast)
    assert submitted.submitted
    count, is_repeat = submitted.submitted.jobs, submitted.submitted.is_repeat
    if not as_json:
        print(
            f"The batch {submitted.name} has these {counted(count, 'job')} already; none was added"
            if is_repeat
            else f"Submitted {counted(count, 'job')} to the batch {submitted.name}"
        )
    counts = submitted.wait() if wait or fetch else None
    if fetch:
        fetch_into(submitted, fetch, is_quiet=as_json)
    if as_json:
        facts = {"submitted": count, "is_repeat": is_repeat, "jobs": counts}
        print_json({"batch": submitted.name, **facts})
    if counts:
        require_results(submitted, counts)
