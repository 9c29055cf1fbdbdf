"""`minga app` and `minga key`."""

import shlex
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Annotated, Literal

import typer

from minga.cli.names import AnyApp, AppName
from minga.cli.output import Json, local_time, print_json, print_stderr, print_table
from minga.errors import MingaError
from minga.sdk.project import Project
from minga.units import counted, show_duration, show_size

commands = typer.Typer(help="Make, try and publish apps.", no_args_is_help=True)
key_commands = typer.Typer(help="Replace the code-signing key.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(help="Holds app.toml and the versions.")]
Key = Annotated[Path | None, typer.Option(help="The code-signing key, if not the project's.")]


@commands.command()
def new(folder: Annotated[Path, typer.Argument(help="Also the app's name.")]) -> None:
    """Make an app folder that works as it stands."""
    from minga.apps.starter import SAMPLE_FILE, create_app

    program = create_app(folder)
    trying = shlex.join(["minga", "app", "try", str(folder), str(folder / SAMPLE_FILE)])
    print(f"Made {folder}. Put your own program in the place of {program}, then:\n  {trying}")


@commands.command("try")
def try_it(
    folder: Folder,
    inputs: Annotated[
        list[str] | None, typer.Argument(help="A path for each input, in order or as NAME=PATH.")
    ] = None,
    args: Annotated[str, typer.Option(help="The program's arguments.")] = "",
    version: Annotated[str | None, typer.Option(help="As in 1.00/PLATFORM__CLASS.")] = None,
    keep: Annotated[Path | None, typer.Option(help="Keep both working folders here.")] = None,
    as_json: Json = False,
) -> None:
    """Run one job twice on this machine, and see if the validator accepts the pair."""
    from minga.sdk.sweeps import words_in
    from minga.simulation.trial import try_app

    trial = try_app(folder, inputs or [], words_in(args), version, keep)
    if as_json:
        print_json(trial)
    else:
        print(f"Ran {trial.version}\n")
        print_table(
            ["run", "exit", "run time", "cpu time", "peak memory", "peak disk", "outputs"],
            (
                [
                    *(number, run.exit_status),
                    *map(show_duration, (run.elapsed_time, run.cpu_time)),
                    *map(show_size, (run.peak_memory, run.peak_disk)),
                    ", ".join(f"{name} ({show_size(size)})" for name, size in run.outputs.items()),
                ]
                for number, run in enumerate(trial.runs, 1)
            ),
        )
        if printed := trial.runs[-1].stderr:
            print_stderr("\nThe end of what it printed:", printed)
        print("", *(f"Note: {note}" for note in trial.notes), sep="\n")
        if not trial.problem:
            print("The validator would accept the pair.")
    if trial.problem:
        raise MingaError(trial.problem)


@commands.command()
def add(
    folder: Folder,
    key: Key = None,
    beta: Annotated[bool, typer.Option("--beta", help="New versions go only to testers.")] = False,
    as_json: Json = False,
) -> None:
    """Sign and publish an app's new versions, and take its settings."""
    published = Project().add_app(folder, key, beta=beta)
    if as_json:
        return print_json(published)
    for label in published.added:
        print(f"Added {published.app} {label}{' as a beta' * beta}")
    if published.unchanged:
        print(f"Took app.toml's settings; {counted(len(published.unchanged), 'version')} unchanged")
    for note in published.notes:
        print(f"Note: {note}")
    return None


@commands.command("list")
def list_apps(as_json: Json = False) -> None:
    """List the apps that you may use."""
    live = {
        app: [each.version.partition("/")[0] for each in versions if each.stage == "live"]
        for app, versions in groupby(Project().versions(), lambda each: each.app)
    }
    newest = {app: numbers[-1] if numbers else None for app, numbers in live.items()}
    if as_json:
        return print_json([{"name": app, "version": number} for app, number in newest.items()])
    return print_table(["app", "live version"], ([app, n or "none"] for app, n in newest.items()))


@commands.command()
def versions(app: AnyApp = None, as_json: Json = False) -> None:
    """List versions, with their stages."""
    found = Project().versions(app)
    if as_json:
        return print_json(found)
    return print_table(
        ["app", "version", "stage", "resource", "kind", "valid tasks", "published"],
        (
            [
                v.app,
                v.version,
                v.stage,
                v.resource,
                v.kind,
                f"{v.valid_tasks:,}",
                local_time(v.created_at),
            ]
            for v in found
        ),
    )


def _staging(stage: Literal["live", "beta", "deprecated"]) -> Callable[..., None]:
    def set_stage(
        app: AppName,
        version: Annotated[str, typer.Argument(help="1.2, or 1.2/PLATFORM[__PLAN CLASS].")],
    ) -> None:
        count = Project().set_stage(app, version, stage)
        print(f"{app} {version} is {stage} now ({counted(count, 'build')})")

    return set_stage


commands.command("beta", help="Send a version only to volunteers who test.")(_staging("beta"))
commands.command("promote", help="Send a version to everyone.")(_staging("live"))
commands.command("deprecate", help="Send a version no more.")(_staging("deprecated"))


@key_commands.command()
def rotate(key: Key = None) -> None:
    """Make a new key, sign every version with it, and have clients change over."""
    retired = Project().rotate_key(key)
    print(f"The key's file holds the new key. The old one is in {retired}")
