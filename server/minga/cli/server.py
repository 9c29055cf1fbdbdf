"""The commands that run on the server's machine, with its folder and database.

Each imports what it needs when it runs, so that the other commands start quickly.
"""

from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from minga.cli.output import Json, print_json
from minga.cli.roles import Role
from minga.errors import MingaError, suggest

commands = typer.Typer()


@commands.command()
def init(
    folder: Annotated[Path, typer.Argument(help="Where the project will live.")],
    url: Annotated[str, typer.Option(help="The address that clients attach to. It is for good.")],
    name: Annotated[str | None, typer.Option(help="By default, the folder's name.")] = None,
    email: Annotated[str, typer.Option(help="The first admin's log-in.")] = "admin@minga.invalid",
    database_url: Annotated[str | None, typer.Option(help="Your own PostgreSQL.")] = None,
    as_json: Json = False,
) -> None:
    """Make a project: its settings, keys, database and first admin."""
    from minga.actions.init import create_project
    from minga.cli.database import explaining_database_errors

    given = {"name": name or folder.resolve().name[:60], "url": url}
    if database_url:
        given["database_url"] = database_url
    with explaining_database_errors():
        project = create_project(folder, given, email)
    if as_json:
        return print_json(asdict(project) | {"attach": project.attach})
    return print(
        f"Made the project in {project.folder}\n\n"
        f"Admin log-in for {project.url}admin (shown only now):\n"
        f"  email:    {project.email}\n  password: {project.password}\n\n"
        f"Start it:\n  cd {folder} && minga up\n\n"
        f"Then attach your own computer, whose results need no second opinion:\n  {project.attach}"
    )


@commands.command()
def up(
    role: Annotated[Role, typer.Option(help="Which processes to run.")] = Role.ALL,
    workers: Annotated[int, typer.Option(min=1, max=256, help="How many of that role.")] = 1,
) -> None:
    """Migrate the database and serve, until Ctrl-C."""
    from minga.cli.supervisor import WATCH_INTERVAL, serving, stop_on_signals, tell_systemd
    from minga.logs import configure_logs, log
    from minga.project_folder import ProjectFolder

    folder, stop = ProjectFolder.find(), stop_on_signals()
    configure_logs(folder.settings.log_format)
    with serving(folder, role, workers) as revive:
        settings = folder.settings
        where = {} if role is Role.DUTIES else {"listen": "{}:{}".format(*settings.listen_address)}
        log.info(f"{settings.name} is up", url=settings.url, role=role.value, **where)
        tell_systemd()
        while not stop.wait(WATCH_INTERVAL):
            revive()


@commands.command()
def run(
    duties: Annotated[list[str], typer.Argument(help="As `minga duties` lists them.")],
    as_json: Json = False,
) -> None:
    """Run duties now, one after another, as from cron."""
    from minga.cli.database import with_database
    from minga.db.engine import Engine
    from minga.duties.catalogue import DUTIES
    from minga.duties.loop import run_now
    from minga.logs import configure_logs
    from minga.project_folder import ProjectFolder

    for duty in set(duties) - DUTIES.keys():
        raise MingaError(f"there is no duty {duty!r}; {suggest(duty, DUTIES)}")
    folder = ProjectFolder.find()
    configure_logs(folder.settings.log_format)

    async def run_each(engine: Engine) -> None:
        for duty in duties:
            count = await run_now(duty, folder, engine, datetime.now(UTC))
            if as_json:
                print_json({"duty": duty, "count": count})
            else:
                print(f"{duty}: {count:,} {DUTIES[duty].counts}")

    with_database(folder, run_each, lookups_only=True)


@commands.command()
def check(as_json: Json = False) -> None:
    """Audit the database and the files. Exits with 0 when every invariant holds."""
    from minga.actions.check import check as audit
    from minga.cli.database import with_database
    from minga.files.stores import blob_store
    from minga.project_folder import ProjectFolder

    folder = ProjectFolder.find()
    findings = with_database(folder, lambda engine: audit(engine, blob_store(folder)))
    broken = [finding for finding in findings if finding.violations]
    if as_json:
        print_json({"ok": not broken, "invariants": findings})
    else:
        for finding in findings:
            print(f"{'FAIL' if finding.violations else 'ok':4}  {finding.invariant}")
            if finding.violations:
                print(f"      {finding.violations:,} wrong, such as {', '.join(finding.examples)}")
    if broken:
        raise MingaError(f"{len(broken)} of {len(findings)} invariants do not hold")


@commands.command()
def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 0,
    stay: Annotated[bool, typer.Option("--stay/--exit", help="Once the batch is done.")] = True,
) -> None:
    """Run a throw-away project with an example app and simulated volunteers."""
    from minga.cli.demo import run_demo
    from minga.logs import configure_logs

    configure_logs()
    run_demo(port, stay=stay)
