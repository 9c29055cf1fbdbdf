"""The commands that go through the API, and so work from any machine."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from minga.cli.output import (
    Json,
    harmless,
    local_time,
    print_json,
    print_table,
    progress_bar,
    settings_from,
)
from minga.errors import MingaError
from minga.jobs.views import JobCounts, Status, TaskView
from minga.sdk.batch import Batch
from minga.sdk.project import Project
from minga.sdk.tables import jobs_for_files, jobs_in_table
from minga.units import counted, show_duration, show_size

commands = typer.Typer()
app_commands = typer.Typer(help="Publish apps.", no_args_is_help=True)
host_commands = typer.Typer(help="List and trust volunteers' computers.", no_args_is_help=True)
commands.add_typer(app_commands, name="app")
commands.add_typer(host_commands, name="host")

_STDERR_LINES = 10


@app_commands.command("add")
def add_app(
    folder: Annotated[Path, typer.Argument(help="Holds app.toml and the versions.")],
    key: Annotated[
        Path | None, typer.Option(help="The code-signing key, if not the project's.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Sign and publish an app's new versions, and take its settings."""
    published = Project().add_app(folder, key)
    if as_json:
        return print_json(published)
    for label in published.added:
        print(f"Added {published.app} {label}")
    if published.unchanged:
        print(f"Took app.toml's settings; {counted(len(published.unchanged), 'version')} unchanged")
    for note in published.notes:
        print(f"Note: {note}")
    return None


@commands.command()
def submit(
    app: str,
    files: Annotated[list[Path] | None, typer.Argument(help="A job for each file.")] = None,
    table: Annotated[
        Path | None, typer.Option(help="CSV or JSON Lines: a job for each row.")
    ] = None,
    batch: Annotated[str | None, typer.Option(help="A new batch's name, or one to add to.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="For every job.")
    ] = None,
    broadcast: Annotated[bool, typer.Option("--broadcast", help="Once on every host.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Until every job has ended.")] = False,
    as_json: Json = False,
) -> None:
    """Submit jobs: all of them or, if any is wrong, none."""
    if bool(files) == bool(table):
        raise MingaError("give either input files or --table FILE")
    if broadcast and wait:
        raise MingaError("a broadcast goes on until it is cancelled, so leave out --wait")
    project = Project()
    inputs = project.app(app).inputs
    jobs = jobs_in_table(table, inputs) if table else jobs_for_files(files or [], inputs)
    shared = settings_from(settings or [])
    submitted = project.submit(app, (shared | job for job in jobs), batch, broadcast=broadcast)
    if not as_json:
        print(f"Submitted {counted(submitted.added, 'job')} to the batch {submitted.name}")
    counts = _wait_for(submitted) if wait else None
    if as_json:
        print_json({"batch": submitted.name, "submitted": submitted.added, "jobs": counts})
    if counts and counts.done < counts.total:
        raise MingaError(
            f"{counts.total - counts.done:,} of {counts.total:,} jobs have no result; "
            "`minga fetch` names them, and `minga job NAME` says why"
        )


def _wait_for(batch: Batch) -> JobCounts:
    with progress_bar() as progress:
        bar, has_explained, has_warned = progress.add_task(batch.name), False, False
        for status in batch.watch():
            progress.update(bar, completed=status.jobs.ended, total=status.jobs.total)
            if _is_stuck(status) and not has_explained:
                progress.console.print(_second_opinion_note(status), markup=False, highlight=False)
                has_explained = True
            if status.set_aside and not has_warned:
                progress.console.print("Jobs are set aside after a fault. See `minga duties`.")
                has_warned = True
    return status.jobs


def _is_stuck(status: Status) -> bool:
    return 0 < status.waiting_for_another_volunteer == status.jobs.total - status.jobs.ended


def _second_opinion_note(status: Status) -> str:
    return (
        f"Waiting for another volunteer: {counted(status.waiting_for_another_volunteer, 'job')}. "
        "Each needs a second opinion: attach a computer under another account and address, or "
        "vouch for one with `minga host trust ID`."
    )


@commands.command()
def status(batch: Annotated[str | None, typer.Argument()] = None, as_json: Json = False) -> None:
    """Show how far one batch, or every batch, has got."""
    found = Project().status(batch)
    if as_json:
        return print_json(found)
    if not found.batches:
        return print("No batches yet. Publish an app with `minga app add`, then `minga submit`.")
    print_table(
        ["batch", "app", *JobCounts.model_fields],
        (
            [each.name, each.app, *(f"{count:,}" for _, count in each.jobs)]
            for each in found.batches
        ),
    )
    if on_air := [each.name for each in found.batches if each.is_broadcasting]:
        print(
            f"\nBroadcasting until cancelled, with a job for each host reached: {', '.join(on_air)}"
        )
    if found.waiting_for_another_volunteer:
        print(f"\n{_second_opinion_note(found)}")
    if retired := [each.name for each in found.batches if each.is_retired]:
        print(f"\nRetired: {', '.join(retired)}")
    for trouble, count in (("Set aside", found.set_aside), ("Not delivered", found.undelivered)):
        if count:
            print(f"\n{trouble} after a fault: {counted(count, 'job')}. See `minga duties`.")
    return None


@commands.command()
def job(
    name: Annotated[str, typer.Argument(help="NAME, BATCH/NAME, or a task's name.")],
    as_json: Json = False,
) -> None:
    """Show a job and its tasks."""
    found = Project().job(name)
    if as_json:
        return print_json(found)
    print(f"{found.batch}/{found.name} ({found.app}): {found.state}")
    for label, cause in (
        ("Cause", found.failure),
        ("Set aside", found.set_aside_for),
        ("Not delivered yet", found.undelivered_for),
    ):
        if cause:
            print(harmless(f"{label}: {cause}"))
    if not found.tasks:
        return print(f"No host has taken it yet. `minga why job {shlex.quote(name)}` says why.")
    print()
    header = "task|host|state|exit|elapsed|cpu time|peak working set|peak swap|peak disk|credit"
    print_table(header.split("|"), map(_task_row, found.tasks))
    for task in found.tasks:
        for message in task.trickles[-_STDERR_LINES:]:
            way = "to" if message.is_to_host else "from"
            print(harmless(f"\nTrickle {way} {task.name}:\n{message.text}"))
    # Tasks that ended alike are shown once.
    for task in {(task.cause, task.stderr): task for task in found.tasks}.values():
        if task.cause:
            print(harmless(f"\n{task.name} failed: {task.cause}."))
        if task.stderr:
            ending = "\n".join(task.stderr.splitlines()[-_STDERR_LINES:])
            print(f"\nThe end of {task.name}'s stderr:\n{harmless(ending)}")
    return None


def _task_row(task: TaskView) -> list[object]:
    times = (task.elapsed_time, task.cpu_time)
    peaks = (task.peak_working_set, task.peak_swap, task.peak_disk)
    return [
        task.name,
        task.host,
        task.state,
        "-" if task.exit_status is None else task.exit_status,
        *("-" if seconds is None else show_duration(seconds) for seconds in times),
        *(show_size(size) if size else "-" for size in peaks),
        f"{task.credit:,.4f}",
    ]


@commands.command()
def fetch(batch: str, folder: Path, as_json: Json = False) -> None:
    """Save the accepted outputs so far as FOLDER/<job>/<output>."""
    found = Project().batch(batch)
    ended = found.fetch(folder)
    [shown] = found.status().batches
    counts = shown.jobs
    failed = {each.name: each.failure for each in ended if each.state == "failed"}
    fetched = sum(each.state == "done" for each in ended)
    if as_json:
        return print_json(
            {"fetched": fetched, "failed": failed, "expired": shown.purged, "jobs": counts}
        )
    print(f"Fetched the outputs of {counted(fetched, 'job')} into {folder}")
    for name, failure in failed.items():
        print(f"Failed: {name} ({failure})")
    if shown.purged:
        print(f"Expired, and gone from the server: {counted(shown.purged, 'job')}")
    if (unfinished := counts.total - shown.purged - len(ended)) > 0:
        print(f"Not ended yet: {counted(unfinished, 'job')}. Fetch again later.")
    return None


@host_commands.command("list")
def list_hosts(as_json: Json = False) -> None:
    """List the computers that have attached."""
    hosts = list(Project().hosts())
    if as_json:
        return print_json(hosts)
    return print_table(
        ["id", "name", "volunteer", "trusted", "platform", "cpus", "gpus", "credit", "last seen"],
        (
            [
                *(host.id, host.name, host.volunteer, "yes" if host.is_trusted else "no"),
                *(host.platform, host.cpus, ", ".join(host.gpus) or "-", f"{host.credit:,.2f}"),
                local_time(host.seen_at),
            ]
            for host in hosts
        ),
    )


@host_commands.command()
def trust(host_id: int) -> None:
    """Accept this computer's results without a second opinion."""
    Project().trust_host(host_id)
    print(f"Host {host_id} is trusted")


@host_commands.command()
def untrust(host_id: int) -> None:
    """Have this computer's results confirmed again from now on."""
    Project().trust_host(host_id, is_trusted=False)
    print(f"Host {host_id} is not trusted")
