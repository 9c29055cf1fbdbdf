"""The commands that steer and explain dispatch."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from minga.cli.output import Json, local_time, print_json, print_table
from minga.errors import MingaError
from minga.jobs.views import Reason
from minga.protocol.resources import LABELS, Resource
from minga.sdk.project import Project
from minga.units import counted, harmless, settings_from, show_duration, show_setting

commands = typer.Typer()
class_commands = typer.Typer(help="Load and list plan classes.", no_args_is_help=True)
why_commands = typer.Typer(help="Explain dispatch and credit.", no_args_is_help=True)
commands.add_typer(class_commands, name="plan-class")
commands.add_typer(why_commands, name="why")


@commands.command("set")
def change(
    subject: Literal["app", "batch", "job", "volunteer", "preferences", "host", "scores"],
    words: Annotated[list[str] | None, typer.Argument(metavar="[NAME] [KEY=VALUE]...")] = None,
    venue: Annotated[str, typer.Option(help="For preferences.")] = "",
    as_json: Json = False,
) -> None:
    """Change settings, placement or preferences, and show them. KEY= clears one."""
    pairs = list(words or [])
    if subject != "scores" and (not pairs or (len(pairs) == 1 and "=" in pairs[0])):
        raise MingaError(f"say which, as in `minga set {subject} NAME KEY=VALUE`")
    if venue and subject != "preferences":
        raise MingaError(
            "--venue is for preferences; a host's is set with `minga set host ID venue=NAME`"
        )
    name = "" if subject == "scores" else pairs.pop(0)
    settings = Project().set(subject, name, settings_from(pairs), venue=venue)
    if as_json:
        return print_json(settings)
    if seconds := settings.get("expire_after"):
        settings["expire_after"] = show_duration(seconds)
    options = {f"options.{key}": value for key, value in settings.pop("options", {}).items()}
    for key, value in (settings | options).items():
        print(harmless(f"{key} = {show_setting(value)}"))
    if subject in ("batch", "job") and (settings["host"] or settings["volunteer"]):
        print("\nIf the app's quorum is 2 or more, only a trusted host can finish such jobs alone.")
    return None


@commands.command()
def trickle(task: str, text: str) -> None:
    """Send a message to a running task, at its host's next call."""
    Project().send_trickle(task, text)
    print(f"The message waits for the host of {task}")


@class_commands.command("add")
def add_classes(file: Path, as_json: Json = False) -> None:
    """Check a plan_class_spec.xml, and load all of its classes or none."""
    names = Project().add_plan_classes(file)
    if as_json:
        print_json(names)
    else:
        print(f"Loaded {', '.join(names)}")


@class_commands.command("list")
def list_classes(as_json: Json = False) -> None:
    """List the plan classes that versions can use."""
    classes = Project().plan_classes()
    if as_json:
        return print_json(classes)
    rows = ([c.name, c.resource, "built in" if c.is_built_in else "loaded"] for c in classes)
    return print_table(["name", "resource", "origin"], rows)


def _print_reason(label: str, reason: Reason) -> None:
    print(harmless(f"{label}\n  Told: {reason.message}\n  Help: {reason.remedy}"))


@why_commands.command("host")
def why_host(host_id: int, as_json: Json = False) -> None:
    """What this host would get if it asked now, and what stops it getting more."""
    why = Project().why_host(host_id)
    if as_json:
        return print_json(why)
    seen = local_time(why.seen_at)
    print(
        harmless(
            f"Host {why.id} ({why.name}) holds {counted(why.tasks_held, 'task')}; last call {seen}."
        )
    )
    for each in why.resources:
        label = f"\n{LABELS[Resource(each.resource)]}: would get {counted(each.would_get, 'task')}"
        if each.reason:
            _print_reason(f"{label}, stopped by the rule {each.reason.rule}", each.reason)
        else:
            print(f"{label}, which fills it")
    return None


@why_commands.command("job")
def why_job(name: str, as_json: Json = False) -> None:
    """Why this job is not done: which rule stops how many of the active hosts."""
    why = Project().why_job(name)
    if as_json:
        return print_json(why)
    print(f"{why.name}: {why.summary}")
    if why.hosts_tried:
        print(f"{why.hosts_able:,} of {counted(why.hosts_tried, 'active host')} could take it.")
    for reason in why.reasons:
        _print_reason(f"\nThe rule {reason.rule} stops {counted(reason.hosts, 'host')}", reason)
    return None


@why_commands.command("credit")
def why_credit(
    name: Annotated[str, typer.Argument(help="A job, or one of its tasks.")], as_json: Json = False
) -> None:
    """How each task's credit was reached."""
    tasks = Project().job(name).tasks
    tasks = [task for task in tasks if task.name == name] or tasks
    if as_json:
        return print_json(
            [t.model_dump(include={"name", "state", "credit", "grant"}) for t in tasks]
        )
    for task in tasks:
        steps = task.grant.explanation if task.grant else ["Only valid tasks earn credit."]
        if task.grant and task.state != "valid":
            steps = ["It was valid until a recall, and credit that was granted stays.", *steps]
        print(
            f"{task.name} is {task.state}, and has {task.credit:,.6g} credit.", *steps, sep="\n  "
        )
    return None if tasks else print("No host has taken it yet.")
