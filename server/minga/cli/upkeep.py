"""The commands that keep a project going: backups, maintenance and a check-up."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from minga.cli.output import Json, local_time, print_json
from minga.errors import MingaError
from minga.sdk.project import Project
from minga.units import counted, show_size

commands = typer.Typer()


@commands.command()
def backup(
    file: Annotated[Path, typer.Argument(help="A new file.")], as_json: Json = False
) -> None:
    """Write the settings, keys, database and files to one file. The project may be serving."""
    from minga.actions.backup import back_up
    from minga.cli.database import with_database
    from minga.cli.progress import stages
    from minga.project_folder import ProjectFolder

    folder = ProjectFolder.find()
    with stages() as progress:
        made = with_database(folder, lambda engine: back_up(folder, engine, file, progress))
    key = "holds the signing key" if made.has_signing_key else "lacks the signing key"
    print_json(made) if as_json else print(
        f"Wrote {show_size(made.size)} to {file}. Keep it secret. It {key}."
    )
    if lost := made.lost_files:
        raise MingaError(
            f"it lacks {counted(len(lost), 'file')} that the store has lost; run `minga check`"
        )


@commands.command()
def restore(
    file: Path,
    folder: Annotated[Path, typer.Argument(help="Where the project will live.")],
    database_url: Annotated[str | None, typer.Option(help="Your own, empty PostgreSQL.")] = None,
    as_json: Json = False,
) -> None:
    """Make a project from a backup."""
    from minga.actions.restore import restore as load
    from minga.cli.database import explaining_database_errors
    from minga.cli.progress import stages

    with explaining_database_errors(), stages() as progress:
        taken_at = load(file, folder, database_url, progress)
    if as_json:
        return print_json({"folder": folder.absolute(), "taken_at": taken_at})
    return print(
        f"Restored the project as it was at {local_time(taken_at)}. Start it, and back it up:\n"
        f"  cd {folder} && minga up"
    )


@commands.command()
def maintenance(
    switch: Literal["on", "off"],
    message: Annotated[str, typer.Argument(help="For volunteers.")] = "",
) -> None:
    """Ask hosts to come back later, and hold their deadlines, until it is switched off."""
    notice = message.strip() or "The project is under maintenance."
    Project().set_maintenance(notice if switch == "on" else None)
    print("Hosts are asked to come back later" if switch == "on" else "Hosts are served again")


@commands.command()
def doctor(as_json: Json = False) -> None:
    """Check the URL, keys, disk, files, database and duties. Exits with 0 when all is well."""
    from minga.cli.database import with_database
    from minga.duties.doctor import examine
    from minga.project_folder import ProjectFolder

    folder = ProjectFolder.find()
    checks = with_database(folder, lambda engine: examine(folder, engine))
    faulty = [check.subject for check in checks if not check.is_ok]
    if as_json:
        print_json({"ok": not faulty, "checks": checks})
    else:
        for check in checks:
            print(f"{'ok' if check.is_ok else 'FAIL':4}  {check.subject:11} {check.finding}")
    if faulty:
        raise MingaError(f"something is wrong with: {', '.join(faulty)}")
