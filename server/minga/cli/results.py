"""The commands about trust, backlogs and the duties."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated

import typer

from minga.cli.output import Json, local_time, print_json, print_table
from minga.sdk.project import Project
from minga.units import counted, harmless, show_duration

commands = typer.Typer()
recall_commands = typer.Typer(
    help="Distrust something, and run what rested on it again.", no_args_is_help=True
)
commands.add_typer(recall_commands, name="recall")

_JOBS_NAMED = 20
_RECALLABLE = {
    "host": "A host, by its id.",
    "volunteer": "A volunteer, by id or email address.",
    "version": "APP/1.0, APP/1.0/PLATFORM[__PLAN CLASS] or APP/anonymous.",
    "gpu": "A model of GPU, as `minga host list` spells it.",
}


def _recall_command(kind: str) -> Callable[..., None]:
    def recall(
        name: str,
        dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the jobs.")] = False,
        as_json: Json = False,
    ) -> None:
        recalled = Project().recall(kind, name, dry_run=dry_run)
        if as_json:
            return print_json(recalled)
        jobs = counted(len(recalled.jobs), "job")
        rested = f"The results of {jobs} rest on the {kind} {recalled.name}."
        outcome = (
            "Nothing has changed." if dry_run else "It is distrusted, and they will run again."
        )
        print(harmless("\n".join([f"{rested} {outcome}", *recalled.jobs[:_JOBS_NAMED]])))
        if len(recalled.jobs) > _JOBS_NAMED:
            print(f"and {len(recalled.jobs) - _JOBS_NAMED:,} more; --json lists them all")
        return None

    return recall


for _kind, _help in _RECALLABLE.items():
    recall_commands.command(_kind, help=_help)(_recall_command(_kind))


@recall_commands.command("list")
def list_recalls(as_json: Json = False) -> None:
    """List the recalls, past and in force."""
    recalls = Project().recalls()
    if as_json:
        return print_json(recalls)
    return print_table(
        ["id", "kind", "name", "jobs run again", "made", "lifted"],
        (
            [r.id, r.kind, r.name, r.jobs, *map(local_time, (r.created_at, r.lifted_at))]
            for r in recalls
        ),
    )


@recall_commands.command()
def lift(recall_id: int) -> None:
    """Send work to what was recalled again. Its earlier tasks stay distrusted."""
    Project().lift_recall(recall_id)
    print(f"Lifted the recall {recall_id}")


@commands.command()
def backlog(app: str, as_json: Json = False) -> None:
    """Show how much work an app has waiting, for whatever makes more."""
    found = Project().backlog(app)
    if as_json:
        return print_json(found)
    return print(
        f"Waiting: {counted(found.waiting_jobs, 'job')}, "
        f"for {counted(found.unsent_tasks, 'task')}\n"
        f"Not settled by the duties yet: {counted(found.unsettled_jobs, 'job')}\n"
        f"Earliest pending transition: {local_time(found.earliest_transition)}"
    )


@commands.command()
def duties(as_json: Json = False) -> None:
    """Show each duty's last run, backlog and last error."""
    views, now = Project().duties(), datetime.now(UTC)
    if as_json:
        return print_json(views)

    def ago(moment: datetime | None) -> str:
        return f"{show_duration(max(0, (now - moment).total_seconds()))} ago" if moment else "never"

    print_table(
        ["duty", "last run", "backlog", "set aside", "last error"],
        (
            [
                duty.name,
                ago(duty.ran_at) + " (late)" * duty.is_late,
                "-" if duty.backlog is None else f"{duty.backlog:,}",
                f"{duty.set_aside:,}" if duty.set_aside else "-",
                duty.set_aside_for
                or (f"{ago(duty.failed_at)}: {duty.error}" if duty.error else "-"),
            ]
            for duty in views
        ),
    )
    return None
