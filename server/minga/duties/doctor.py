"""Looks over what a project needs from its machine, and says how to mend what is wrong."""

import shutil
import ssl
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import httpx
from sqlalchemy import select, text

from minga.accounts.tokens import caller_holding
from minga.apps.signing import SigningKey
from minga.db.engine import DATABASE_ERRORS, Connection, Engine, brief
from minga.db.migrate import newest_revision
from minga.db.tables import files, project
from minga.duties.status import duty_views
from minga.errors import MingaError
from minga.files.stores import blob_store
from minga.project_folder import ProjectFolder
from minga.units import HOUR, show_duration, show_size

_SAMPLE = 5
_HEALTH = text("""
    SELECT current_setting('server_version') AS version, (SELECT version_num FROM alembic_version),
        ARRAY(
            SELECT name FROM pg_settings
            WHERE name IN ('fsync', 'synchronous_commit', 'autovacuum') AND setting = 'off'
        ) AS switched_off,
        (SELECT COALESCE(date_part('epoch', now() - min(xact_start)), 0) FROM pg_stat_activity
            WHERE backend_type = 'client backend') AS oldest,
        clock_timestamp() AS clock
""")


@dataclass(frozen=True)
class Check:
    subject: str
    is_ok: bool
    finding: str


def _verdict(subject: str, problems: list[str], otherwise: str) -> Check:
    return Check(subject, not problems, "; ".join(problems) or otherwise)


async def examine(folder: ProjectFolder, engine: Engine) -> list[Check]:
    checks = [*_addresses(folder), _disk(folder)]
    try:
        async with engine.connect() as connection:
            checks += [check async for check in _through_the_database(folder, connection)]
    except DATABASE_ERRORS as error:
        finding = f"{brief(error)}; check database_url. The keys, files and duties went unchecked"
        checks.append(Check("database", False, finding))
    return checks


def _addresses(folder: ProjectFolder) -> Iterator[Check]:
    settings = folder.settings
    start = "start `minga up`"
    if (noted := folder.local_url()) != settings.local_url:
        start = f"`minga up` was started for {noted}; restart it, or put `url` and `listen` back"
    wanted = {
        "server": (settings.local_url, start),
        "URL": (settings.url, "check `url` in minga.toml, DNS, the proxy and its certificate"),
    }
    for subject, (url, fix) in wanted.items():
        try:
            response = httpx.get(
                url, timeout=10, trust_env=False, verify=ssl.create_default_context()
            )
            is_ours = f"<scheduler>{settings.url}" in response.text
            problems = [f"{url} answers {response.status_code}, and not as this project; {fix}"] * (
                not is_ours
            )
        except httpx.HTTPError as error:
            problems = [f"no answer from {url} ({error}); {fix}"]
        if subject == "server" and not problems and not folder.address_file.exists():
            problems.append(f"{url} is served from another folder; stop that, and {fix} here")
        if subject == "URL" and url.startswith("https") and not settings.trusted_proxies:
            problems.append("set trusted_proxies, or all hosts seem to share the proxy's address")
        yield _verdict(subject, problems, f"{url} answers")


def _disk(folder: ProjectFolder) -> Check:
    free, least = shutil.disk_usage(folder.root).free, folder.settings.min_free_disk
    problems = [
        f"only {show_size(free)} is free, and uploads stop at {show_size(least)}; free some"
    ]
    return _verdict("disk", problems * (free < 2 * least), f"{show_size(free)} is free")


async def _through_the_database(
    folder: ProjectFolder, connection: Connection
) -> AsyncIterator[Check]:
    health, now = (await connection.execute(_HEALTH)).one(), datetime.now(UTC)
    problems = [f"{name} is off; turn it on" for name in health.switched_off]
    if health.version_num != newest_revision():
        yield Check("database", False, "its schema is not this release's; `minga up` migrates it")
        return
    if health.oldest > HOUR:
        problems.append(f"a transaction has been open for {show_duration(health.oldest)}; end it")
    if abs((health.clock - now).total_seconds()) > 5:
        problems.append("its clock is over 5 s from this machine's; run NTP on both")
    yield _verdict("database", problems, f"PostgreSQL {health.version}")

    own = (await connection.execute(select(project))).one()
    problems = await _faults_of_keys(folder, connection, own.code_sign_key)
    yield _verdict("keys", problems, _absent_keys(folder) or "in order")
    yield _verdict(
        "files", await _faults_of_files(folder, connection), "the newest are in the store"
    )
    duties = await duty_views(connection, now)
    problems = [f"{duty.name} is late" for duty in duties if duty.is_late]
    problems += [
        f"{duty.name} has set {duty.set_aside:,} aside" for duty in duties if duty.set_aside
    ]
    yield _verdict("duties", problems + ["see `minga duties`"] * bool(problems), "on time")
    if own.maintenance_since:
        yield Check(
            "maintenance", False, "hosts are sent away; end it with `minga maintenance off`"
        )


def _absent_keys(folder: ProjectFolder) -> str:
    """That is no fault, since either may be kept elsewhere."""
    uses = {folder.signing_key: "`minga app add` needs", folder.admin_token: "commands need"}
    return "; ".join(
        f"{path.name} is not here, and {use} it" for path, use in uses.items() if not path.exists()
    )


async def _faults_of_keys(folder: ProjectFolder, connection: Connection, public: str) -> list[str]:
    secrets = filter(
        lambda path: path.exists(), (folder.signing_key, folder.admin_token, folder.settings_file)
    )
    problems = [
        f"others can read {path}; chmod 600 it" for path in secrets if path.stat().st_mode & 0o007
    ]
    try:
        if (
            folder.signing_key.exists()
            and SigningKey.load(folder.signing_key).public_text() != public
        ):
            problems.append(f"{folder.signing_key} is not the key that hosts trust; put that back")
    except MingaError as error:
        problems.append(str(error))
    if folder.admin_token.exists() and not await caller_holding(
        connection, folder.admin_token.read_text().strip()
    ):
        problems.append(
            f"{folder.admin_token} is revoked; put an admin's token from the console there"
        )
    return problems


async def _faults_of_files(folder: ProjectFolder, connection: Connection) -> list[str]:
    blobs, stored = blob_store(folder), files.c.content.is_(None) & files.c.url.is_(None)
    newest = select(files.c.sha256).where(stored).order_by(files.c.id.desc()).limit(_SAMPLE)
    try:
        await blobs.has("0" * 64)
        for sha256 in await connection.scalars(newest):
            if not await blobs.has(sha256):
                fix = "every node needs the same files/, or a [storage] bucket that exists"
                return [f"{sha256} is missing; {fix}"]
    except MingaError as error:
        return [str(error)]
    return []
