"""Makes a new project: its settings, keys, database and first admin."""

import asyncio
import json
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from minga.accounts import passwords, tokens, volunteers
from minga.accounts.volunteers import Volunteer
from minga.apps.signing import SigningKey
from minga.db.engine import Connection, database_running, open_engine, private_cluster
from minga.db.identity import create_identity, find_identity
from minga.db.migrate import migrate
from minga.errors import MingaError
from minga.files.private import write_privately
from minga.project_folder import ProjectFolder
from minga.settings import Limits, make_settings, refuse_overrides


@dataclass(frozen=True)
class NewProject:
    folder: str
    url: str
    email: str
    password: str
    weak_key: str

    @property
    def attach(self) -> str:
        return f"boinccmd --project_attach {self.url} {self.weak_key}"


def create_project(root: Path, given: dict[str, str], email: str) -> NewProject:
    """`given` holds the settings to write. The file comes last, so a failed try can be repeated."""
    folder = ProjectFolder(root)
    if folder.settings_file.exists():
        raise MingaError(f"{root} holds a project already; start it with `minga up`")
    folder.settings = settings = make_settings(dict(given), "the settings")
    refuse_overrides(given)
    email = volunteers.clean_email(email)

    folder.root.mkdir(parents=True, exist_ok=True)
    folder.keys.mkdir(mode=0o700, exist_ok=True)
    if not folder.signing_key.exists():
        write_privately(folder.signing_key, SigningKey.generate().pem())
    if cluster := private_cluster(folder):
        cluster.create()
    with database_running(folder):
        created = asyncio.run(_fill_database(folder, email))
    write_privately(folder.settings_file, _settings_text(given | {"url": settings.url}))
    return created


async def _fill_database(folder: ProjectFolder, email: str) -> NewProject:
    async with open_engine(folder) as engine:
        await migrate(engine)
        async with engine.begin() as connection:
            if await find_identity(connection):
                raise MingaError(
                    "the database holds a project already; use an empty one, or copy that "
                    "project's minga.toml here"
                )
            await create_identity(connection, SigningKey.load(folder.signing_key).public_text())
            admin, password, token = await appoint_first_admin(connection, email)
            write_privately(folder.admin_token, token + "\n")
    return NewProject(str(folder.root), folder.settings.url, email, password or "", admin.weak_key)


async def appoint_first_admin(
    connection: Connection, email: str
) -> tuple[Volunteer, str | None, str]:
    """With their password, unless the account was there already, and their token."""
    password = None
    if not (admin := await volunteers.by_email(connection, email)):
        password = secrets.token_urlsafe(12)
        hashed = await passwords.hash_digest(passwords.client_digest(password, email))
        admin = await volunteers.create(connection, email, "admin", hashed, datetime.now(UTC))
        assert admin
    first = dict.fromkeys(("is_admin", "has_trusted_hosts", "is_confirmed"), True)
    await volunteers.change(connection, admin.id, **first)
    _, token = await tokens.issue(connection, admin.id, "keys/admin.token", "admin")
    return admin, password, token


def _settings_text(given: dict[str, str]) -> str:
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in given.items()]
    lines += [
        "",
        "# Other settings go above this line.",
        "",
        "# These are the defaults. 0 means no limit.",
        "[limits]",
    ]
    lines += [f"# {key} = {value}" for key, value in Limits()]
    return "\n".join(lines) + "\n"
