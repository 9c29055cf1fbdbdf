"""Lists apps and their versions, and moves versions between stages."""

from contextlib import suppress

from sqlalchemy import func, select, true, update

from minga.accounts.callers import Caller
from minga.apps import platforms
from minga.apps.fields import version_number
from minga.apps.manifest import Stage, show_version, version_label
from minga.apps.store import find_app, note_new_versions
from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.db.locks import Lock, acquire
from minga.db.tables import apps, tallies, versions
from minga.errors import NotFoundError, suggest
from minga.jobs.views import VersionView

_VALID = (
    select(func.coalesce(func.sum(tallies.c.valid), 0))
    .where(tallies.c.version_id == versions.c.id)
    .scalar_subquery()
)


async def list_versions(
    connection: Connection, app: str | None, caller: Caller
) -> list[VersionView]:
    among = [(await find_app(connection, app, caller.app_ids))[0]] if app else caller.app_ids
    rows = await connection.execute(
        select(versions, apps.c.name.label("app"), _VALID.label("valid_tasks"))
        .join(apps)
        .where(versions.c.number > 0, true() if among is None else apps.c.id.in_(among))
        .order_by(apps.c.name, versions.c.number, versions.c.platform, versions.c.plan_class)
    )
    return [
        VersionView(
            version=version_label(row.number, row.platform, row.plan_class),
            **row._asdict(),
        )
        for row in rows
    ]


async def find_versions(connection: Connection, app: str, wanted: str) -> tuple[str, list[int]]:
    """By 1.0, 1.0/PLATFORM[__PLAN CLASS] or anonymous. Return that as it is spelt here, and ids."""
    app_id, _ = await find_app(connection, app)
    ids: dict[str, list[int]] = {}
    for row in await connection.execute(select(versions).where(versions.c.app_id == app_id)):
        labels = [show_version(row.number), version_label(row.number, row.platform, row.plan_class)]
        if row.platform in platforms.expand(platforms.ANY_UNIX):
            labels.append(version_label(row.number, platforms.ANY_UNIX, row.plan_class))
        for label in labels if row.number else [row.platform]:
            ids.setdefault(label, []).append(row.id)
    number, slash, rest = wanted.partition("/")
    with suppress(ValueError):
        wanted = show_version(version_number(number)) + slash + rest
    if wanted not in ids:
        raise NotFoundError(f"{app} has no version {wanted}; {suggest(wanted, ids)}")
    return wanted, ids[wanted]


async def set_stage(connection: Connection, app: str, version: str, stage: Stage) -> int:
    _, ids = await find_versions(connection, app, version)
    # Whoever lets a paused version go out again has looked at its failures.
    is_vouched_for = versions.c.is_vouched_for | (versions.c.stage == "paused")
    change = update(versions).where(versions.c.id.in_(ids))
    await acquire(connection, Lock.CREDIT)
    await connection.execute(change.values(stage=stage, is_vouched_for=is_vouched_for))
    await note_new_versions(connection, (await find_app(connection, app))[0])
    await announce_change(connection)
    return len(ids)
