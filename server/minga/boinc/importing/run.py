"""Runs an import: first all that only reads, then one transaction that writes."""

import asyncio
import filecmp
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import tomli_w
from sqlalchemy import func, text, update

from minga.accounts.volunteers import clean_email
from minga.actions.init import appoint_first_admin, create_project
from minga.apps.folder import MANIFEST_FILE
from minga.apps.plan_classes.spec import PlanClassSpec
from minga.boinc.importing import people
from minga.boinc.importing.app_settings import OldApp, read_apps
from minga.boinc.importing.apps import move_apps, unknown_classes, write_app_folder
from minga.boinc.importing.config import Config, read_config
from minga.boinc.importing.daemons import read_daemons
from minga.boinc.importing.dry_run import look_over
from minga.boinc.importing.files import move_downloads
from minga.boinc.importing.folder import Belongings, read_belongings
from minga.boinc.importing.hosts import move_hosts
from minga.boinc.importing.jobs import JobMover
from minga.boinc.importing.move import Move, Reading
from minga.boinc.importing.report import Report, count_copy, count_source
from minga.boinc.importing.source import Source, open_source
from minga.db import tables
from minga.db.engine import Connection, database_running, open_engine
from minga.db.loading import checked_afterwards, restart_ids
from minga.db.migrate import migrate
from minga.errors import MingaError
from minga.files.deletion import is_referred_to
from minga.files.private import write_privately
from minga.files.stores import blob_store
from minga.insight.usage import begin_usage
from minga.project_folder import ProjectFolder, read_toml
from minga.protocol.hand_written import Notes
from minga.protocol.names import TASK_NAME
from minga.settings import make_settings
from minga.units import Progress

_IS_SERVING = text("""
    SELECT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'minga'
        AND datname = current_database() AND pid <> pg_backend_pid())
""")
_IS_IN_USE = text("""
    SELECT CASE WHEN imported_at IS NULL
        THEN EXISTS (SELECT FROM apps) OR (SELECT count(*) > 1 FROM volunteers)
        ELSE EXISTS (SELECT FROM hosts WHERE seen_at > imported_at)
            OR EXISTS (SELECT FROM volunteers WHERE created_at > imported_at)
            OR EXISTS (SELECT FROM audit)
    END FROM project
""")
_LOOSEN_THE_REST = text(f"""
    INSERT INTO loose_files SELECT id, now() FROM files WHERE NOT ({is_referred_to("files.id")})
    ON CONFLICT DO NOTHING
""")
_HAS_LOOKALIKES = text(
    "SELECT EXISTS (SELECT FROM old_names WHERE position IS NULL AND name ~ :like)"
)
_KEPT = (tables.project, tables.files, tables.doomed_blobs)
_LARGE = (
    *(tables.volunteers, tables.hosts, tables.host_profiles, tables.track_records, tables.jobs),
    *(tables.queue, tables.tasks, tables.outputs, tables.grants, tables.reviews),
)


@dataclass(frozen=True)
class Wishes:
    source: Path
    target: Path | None
    """None for a dry run."""
    boinc_database: str | None = None
    database_url: str | None = None
    email: str = "admin@minga.invalid"


@dataclass
class _Survey:
    config: Config
    settings: dict[str, Any]
    has: Belongings
    apps: dict[int, OldApp]
    stand_ins: list[PlanClassSpec]
    report: Report


def import_project(wishes: Wishes, notes: Notes, progress: Progress) -> Report:
    """It adds to `notes` as it reads, so that they outlast an error."""
    root = wishes.source.resolve()
    if wishes.target and wishes.target.resolve().is_relative_to(root):
        raise MingaError("the BOINC project's folder is only read; give --into another one")
    clean_email(wishes.email)
    return asyncio.run(_import(wishes, read_config(root, notes), notes, progress))


async def _import(wishes: Wishes, config: Config, notes: Notes, progress: Progress) -> Report:
    hooks = read_daemons(config.whole, config.root / "bin")
    settings = config.settings()
    checked = make_settings(settings, str(config.root / "config.xml"))
    report, has = Report(checked.name, checked.url, notes), read_belongings(config, notes)
    async with open_source(config, wishes.boinc_database) as source:
        apps = await read_apps(source, config, hooks, notes)
        names = {app.manifest.name for app in apps.values()}
        for name in sorted({*has.listed_apps, *hooks} - names):
            notes.append(f"{name} is in project.xml or config.xml, and is no app in the database")
        stand_ins = await unknown_classes(source, has.plan_classes, notes)
        await count_source(source, report)
        if wishes.target:
            survey = _Survey(config, settings | {"url": checked.url}, has, apps, stand_ins, report)
            await _write(survey, source, wishes, ProjectFolder(wishes.target), progress)
        else:
            reading = Reading(config, source, report, progress, datetime.now(UTC))
            await look_over(reading, apps, has.public_key)
    return report


async def _write(
    survey: _Survey, source: Source, wishes: Wishes, folder: ProjectFolder, progress: Progress
) -> None:
    report = survey.report
    if not folder.settings_file.exists():
        given = {"name": report.name, "url": report.url, "database_url": wishes.database_url}
        chosen = {key: value for key, value in given.items() if value}
        await asyncio.to_thread(create_project, folder.root, chosen, wishes.email)
    elif wishes.database_url not in (None, read_toml(folder.settings_file).get("database_url")):
        raise MingaError(f"{folder.settings_file} names another database; leave out --database-url")
    with database_running(folder):
        async with open_engine(folder) as engine:
            await migrate(engine)
            async with engine.begin() as connection:
                await _empty(connection, folder)
                blobs = blob_store(folder)
                move = Move(
                    survey.config, source, report, progress, datetime.now(UTC), connection, blobs
                )
                token = await _fill(move, survey, wishes.email)
    write_privately(folder.admin_token, token + "\n")
    _write_folder(survey, folder)
    report.folder = str(folder.root)


async def _empty(connection: Connection, folder: ProjectFolder) -> None:
    if await connection.scalar(_IS_SERVING):
        raise MingaError(f"the project in {folder.root} is running; stop it first")
    if await connection.scalar(_IS_IN_USE):
        raise MingaError(
            f"the project in {folder.root} has been used, and an import would undo that; give "
            "--into a new folder"
        )
    names = (table.name for table in tables.metadata.sorted_tables if table not in _KEPT)
    await connection.execute(text(f"TRUNCATE {', '.join(names)} RESTART IDENTITY"))


async def _fill(move: Move, survey: _Survey, email: str) -> str:
    """Return the first admin's token."""
    connection, report, apps = move.connection, move.report, survey.apps
    async with checked_afterwards(connection, [table.name for table in _LARGE]):
        teams = await people.move_teams(move)
        await people.move_accounts(
            move, {app.id: app.manifest.name for app in apps.values()}, teams
        )
        await people.move_submitters(move, list(apps))
        await _continue_ids(move, tables.teams, "team")
        await _continue_ids(move, tables.volunteers, "user")
        await count_copy(
            connection, report, "accounts", "teams", "accounts' credit", "teams' credit"
        )
        admin, report.password, token = await appoint_first_admin(connection, clean_email(email))
        report.email = admin.email
        await move_downloads(move)
        versions = await move_apps(move, apps, survey.has, survey.stand_ins, admin.id)
        await move_hosts(move, versions)
        await _continue_ids(move, tables.hosts, "host")
        await count_copy(connection, report, "hosts", "hosts' credit")
        await JobMover(move, apps, versions, admin.id).run()
        await _continue_ids(move, tables.jobs, "workunit")
        await restart_ids(connection, tables.apps)
        await count_copy(connection, report, "apps", "versions", "jobs", "tasks")
        move.progress("indexes", 0, 1)
    await connection.execute(_LOOSEN_THE_REST)
    is_closed = move.config.options.flag("disable_account_creation")
    facts = {
        "code_sign_key": survey.has.public_key,
        "terms": survey.has.terms,
        "sign_up": "closed" if is_closed else "open",
        "has_lookalikes": await connection.scalar(
            _HAS_LOOKALIKES, {"like": f"^{TASK_NAME.pattern}$"}
        ),
        "imported_at": func.clock_timestamp(),
    }
    await connection.execute(update(tables.project).values(facts))
    await connection.execute(text("ANALYZE"))
    await begin_usage(connection)
    move.note_troubles()
    return token


async def _continue_ids(move: Move, table: Any, theirs: str) -> None:
    """Clients may still hold the id of a row that stays behind."""
    last = await move.source.value(f"SELECT max(id) FROM {theirs}")
    await restart_ids(move.connection, table, least=last or 0)


def _write_folder(survey: _Survey, folder: ProjectFolder) -> None:
    """What someone may have edited since an earlier run is left as it is."""
    own = read_toml(folder.settings_file)
    fixed = {key: survey.settings[key] for key in ("url", "old_addresses")}
    limits = {"limits": survey.settings["limits"] | own.get("limits", {})}
    write_privately(folder.settings_file, tomli_w.dumps(survey.settings | own | fixed | limits))
    if key := survey.has.signing_key:
        write_privately(folder.signing_key, key.pem())
    else:
        folder.signing_key.unlink(missing_ok=True)
    for app in survey.apps.values():
        place = folder.root / "apps" / app.manifest.name
        settings, as_imported = place / MANIFEST_FILE, place / ".as_imported"
        if settings.exists() and not (
            as_imported.exists() and filecmp.cmp(settings, as_imported, False)
        ):
            survey.report.notes.append(
                f"{settings} has your edits; they hold after `minga app add`"
            )
        else:
            write_app_folder(app, place)
            settings.copy(as_imported)
