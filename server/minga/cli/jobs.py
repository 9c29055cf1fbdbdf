"""`minga job`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from minga.cli.output import Json, print_json, print_stderr, print_table
from minga.jobs.views import JobView, TaskView
from minga.sdk.project import Project
from minga.units import harmless, show_duration, show_size

commands = typer.Typer()

_TRICKLES_SHOWN = 10


@commands.command()
def job(
    name: Annotated[str, typer.Argument(help="NAME, BATCH/NAME, or a task's name.")],
    outputs: Annotated[
        Path | None, typer.Option(help="Save every task's outputs in this folder.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show a job and its tasks."""
    project = Project()
    found = project.job(name)
    if outputs:
        project.save_task_outputs(found, outputs)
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
    if differing := _differing_outputs(found):
        print(
            f"\nTheir outputs differ in: {', '.join(differing)}. --outputs FOLDER saves them all."
        )
    for task in found.tasks:
        for message in task.trickles[-_TRICKLES_SHOWN:]:
            way = "to" if message.is_to_host else "from"
            print(harmless(f"\nTrickle {way} {task.name}:\n{message.text}"))
    # Tasks that ended alike are shown once.
    for task in {(task.cause, task.stderr): task for task in found.tasks}.values():
        if task.cause:
            print(harmless(f"\n{task.name} failed: {task.cause}."))
        if task.stderr:
            print_stderr(f"\nThe end of {task.name}'s stderr:", task.stderr)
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


def _differing_outputs(job: JobView) -> list[str]:
    compared = [t for t in job.tasks if t.state in ("returned", "valid", "invalid") and t.outputs]
    files = [{(output.name, output.sha256) for output in task.outputs} for task in compared]
    return sorted({name for some in files for name, _ in some ^ files[0]})
