"""Publishes an app, and has what waited on its old settings tried with the new."""

from datetime import datetime

from sqlalchemy import select

from minga.accounts.callers import Caller
from minga.actions.app_settings import with_edits
from minga.apps.manifest import Publication, Published
from minga.apps.store import find_app, publish
from minga.db.engine import Connection
from minga.db.identity import Identity
from minga.db.tables import apps, files
from minga.files.store import loosen
from minga.jobs.views import Backlog
from minga.results import backlog, deliveries, inspections, webhooks
from minga.units import counted


async def add_app(
    connection: Connection,
    publication: Publication,
    identity: Identity,
    publisher_id: int,
    now: datetime,
) -> Published:
    manifest, edited = await with_edits(connection, publication.manifest)
    publication, code = publication.model_copy(update={"manifest": manifest}), publication.code
    query = select(apps.c.manifest, apps.c.code_id, files.c.sha256).outerjoin(files)
    old = (await connection.execute(query.where(apps.c.name == manifest.name))).first()
    published = await publish(connection, publication, publisher_id)
    for setting in edited:
        undo = f"minga set app {manifest.name} {setting}="
        published.notes.append(f"{setting} stays as an admin has set it; `{undo}` ends that")
    if manifest.delivery and manifest.delivery.webhook:
        key = webhooks.signing_key(identity.secret, manifest.name)
        published.notes.append(f"the webhook's signing secret is {webhooks.shown_secret(key)}")
    if not old:
        return published

    app_id, _ = await find_app(connection, manifest.name)
    has_new_code = old.sha256 != (code and code.sha256)
    if has_new_code and old.code_id:
        await loosen(connection, [old.code_id], now)
    is_new_validator = old.manifest["validator"] != manifest.validator.model_dump(mode="json")
    if is_new_validator or (has_new_code and manifest.validator.is_custom):
        await inspections.start_afresh(connection, app_id, now)
    else:
        await inspections.retry_now(connection, app_id, now)
    if manifest.delivery:
        await deliveries.retry_now(connection, app_id, now)
    elif dropped := await deliveries.drop_undelivered(connection, app_id):
        published.notes.append(f"{counted(dropped, 'job')} went undelivered; use `minga fetch`")
    return published


async def app_backlog(connection: Connection, name: str, caller: Caller, now: datetime) -> Backlog:
    await connection.execution_options(isolation_level="REPEATABLE READ")
    app_id, _ = await find_app(connection, name, caller.app_ids)
    waiting = await backlog.count_waiting(connection, app_id)
    return Backlog(
        waiting_jobs=waiting.jobs,
        unsent_tasks=waiting.tasks,
        unsettled_jobs=await backlog.count_unsettled(connection, app_id, now),
        earliest_transition=await backlog.earliest_transition(connection),
        now=now,
    )
