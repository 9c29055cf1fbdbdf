"""The commands that watch, fetch and end a batch."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from minga.cli.names import AnyBatch, BatchName
from minga.cli.output import Json, print_json, print_stderr, print_table
from minga.errors import MingaError
from minga.jobs.views import JobCounts
from minga.sdk.batch import Batch
from minga.sdk.export import write_csv
from minga.sdk.progress import outlook, second_opinion_note
from minga.sdk.project import Project
from minga.sdk.transport import Transport
from minga.units import counted, harmless, settings_from

commands = typer.Typer()

_JOBS_NAMED = 20


def _batch(name: str) -> Batch:
    if "/" in name:
        raise MingaError("this command takes a whole batch, not one job")
    # The command's own call says so if there is no such batch.
    return Batch(Transport(None, None), name)


def _report(as_json: bool, facts: object, words: str) -> None:
    print_json(facts) if as_json else print(words)


@commands.command()
def status(batch: AnyBatch = None, as_json: Json = False) -> None:
    """Show how far one batch, or every batch, has got."""
    found = Project().status(batch)
    if as_json:
        return print_json(found)
    if found.maintenance:
        print(f"Maintenance is on, and hosts are told: {found.maintenance}\n")
    if not found.batches:
        return print("No batches yet. Publish an app with `minga app add`, then `minga submit`.")
    print_table(
        ["batch", "app", *JobCounts.model_fields, "outlook"],
        (
            [each.name, each.app, *(f"{count:,}" for _, count in each.jobs), outlook(each)]
            for each in found.batches
        ),
    )
    if found.waiting_for_another_volunteer:
        print(f"\n{second_opinion_note(found)}")
    for trouble, count in (("Set aside", found.set_aside), ("Not delivered", found.undelivered)):
        if count:
            print(f"\n{trouble} after a fault: {counted(count, 'job')}. See `minga duties`.")
    return None


@commands.command()
def watch(
    batch: BatchName,
    fetch: Annotated[Path | None, typer.Option(help="Then save the outputs here.")] = None,
    as_json: Json = False,
) -> None:
    """Show a batch's progress until every job has ended. Ctrl-C stops only the watching."""
    counts = (found := _batch(batch)).wait()
    if fetch:
        fetch_into(found, fetch, is_quiet=as_json)
    if as_json:
        print_json({"jobs": counts})
    require_results(found, counts)


def require_results(batch: Batch, counts: JobCounts) -> None:
    if counts.done < counts.total:
        hint = f"`minga failures {shlex.quote(batch.name)}` says why"
        raise MingaError(
            f"{counts.total - counts.done:,} of {counts.total:,} jobs have no result; "
            + (hint if counts.failed else "they were cancelled")
        )


def fetch_into(batch: Batch, folder: Path, *, is_quiet: bool) -> dict[str, object]:
    fetched = batch.fetch(folder)
    [shown] = batch.status().batches
    lines = [f"The outputs of {counted(fetched.done, 'job')} are in {folder}"]
    lines += [
        f"Failed: {name} ({cause})" for name, cause in [*fetched.failed.items()][:_JOBS_NAMED]
    ]
    for label, count in (
        ("Failed too", len(fetched.failed) - _JOBS_NAMED),
        ("Recalled, so their outputs are renamed *.recalled", len(fetched.recalled)),
        ("Expired, and gone from the server", shown.purged),
        ("Not ended yet, so fetch again later", shown.jobs.total - shown.jobs.ended),
    ):
        lines += [f"{label}: {counted(count, 'job')}"] * (count > 0)
    if not is_quiet:
        print(harmless("\n".join(lines)))
    return {
        "fetched": fetched.done,
        "failed": fetched.failed,
        "recalled": fetched.recalled,
        "expired": shown.purged,
        "jobs": shown.jobs,
    }


@commands.command()
def fetch(batch: BatchName, folder: Path, as_json: Json = False) -> None:
    """Save the accepted outputs so far as FOLDER/<job>/<output>. Repeat it to get the rest."""
    facts = fetch_into(_batch(batch), folder, is_quiet=as_json)
    if as_json:
        print_json(facts)


@commands.command()
def failures(batch: BatchName, as_json: Json = False) -> None:
    """Group a batch's failed jobs and tasks by cause, each with a sample of stderr."""
    found = _batch(batch).failures()
    if as_json:
        return print_json(found)
    if not found.jobs:
        print("No job has failed." if found.tasks else "No job or task has failed.")
    for group in found.jobs:
        print(
            harmless(
                f"{counted(group.count, 'job')} failed, such as {group.example}: {group.cause}"
            )
        )
    for group in found.tasks:
        title = f"\n{counted(group.count, 'task')}, such as one of {group.example}: {group.cause}"
        print_stderr(title, group.stderr)
    if found.other_tasks:
        print(f"\n{counted(found.other_tasks, 'task')} had rarer causes.")
    if found.jobs:
        print(f"\nOnce that is mended, run `minga retry {shlex.quote(batch)}`.")
    return None


@commands.command()
def export(
    batch: BatchName,
    file: Annotated[Path | None, typer.Argument(help="By default, standard output.")] = None,
) -> None:
    """Write a batch's jobs, and what each has used, as CSV."""
    if file:
        print(f"Wrote {counted(_batch(batch).export(file), 'job')} to {file}")
    else:
        sys.stdout.reconfigure(encoding="utf-8", newline="")  # type: ignore[union-attr]
        write_csv(_batch(batch).jobs(), sys.stdout)


@commands.command()
def pause(batch: BatchName) -> None:
    """Send no more of a batch for now. Tasks that are out go on."""
    _batch(batch).pause()
    print(f"Paused {batch}")


@commands.command()
def resume(batch: BatchName) -> None:
    """Send a paused batch's jobs again."""
    _batch(batch).resume()
    print(f"Resumed {batch}")


@commands.command()
def retry(
    batch: BatchName,
    needs: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A new memory, disk, flops or deadline."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a batch's failed jobs again."""
    count = _batch(batch).retry(**settings_from(needs or []))
    _report(as_json, {"retried": count}, f"{counted(count, 'failed job')} will be run again")


@commands.command()
def cancel(batch: BatchName, as_json: Json = False) -> None:
    """Stop a batch. Jobs that are done keep their results, and hosts abort the rest."""
    count = _batch(batch).cancel()
    words = f"Cancelled {counted(count, 'job')}. Nothing more of {batch} will be sent."
    _report(as_json, {"cancelled": count}, words)


@commands.command()
def retire(batch: BatchName, as_json: Json = False) -> None:
    """Delete an ended batch's jobs, inputs and outputs for good. Fetch them first."""
    count = _batch(batch).retire()
    words = f"Retired {batch}. Its {counted(count, 'job')} will be deleted; its totals stay."
    _report(as_json, {"retired": count}, words)
