"""What can be changed while jobs wait. Each function returns the settings as they then are."""

from datetime import datetime
from typing import Any

from sqlalchemy import Row, select, update

from minga.accounts.callers import Caller
from minga.actions.changes import Changes, changed_settings
from minga.actions.jobs import find_job
from minga.actions.people import find_volunteer
from minga.apps.fields import Lifetime, Weight
from minga.apps.manifest import Placement, show_version
from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.db.locks import Lock, share
from minga.db.states import JobState
from minga.db.tables import apps, batches, jobs, lanes, project, queue
from minga.dispatch.policy import Scores
from minga.errors import MingaError
from minga.jobs.lanes import Needs, Terms, read_terms, terms_in_force
from minga.jobs.placement import check_may_place, check_terms
from minga.jobs.status import find_batch
from minga.jobs.store import open_lanes
from minga.results.review import review
from minga.settings import Limits


class _BatchSettings(Placement):
    weight: Weight = 1
    expire_after: Lifetime | None = None


def _placement(terms: Terms) -> dict[str, Any]:
    return {name: getattr(terms, name) for name in Placement.model_fields}


def _shown(placement: Placement) -> dict[str, Any]:
    version = placement.version and show_version(placement.version)
    return placement.model_dump(mode="json") | {"version": version}


def _of_batch(batch: Row[Any]) -> dict[str, Any]:
    own = {"weight": batch.weight, "expire_after": batch.expire_after}
    return _placement(read_terms(batch.terms)) | own


def batch_settings(batch: Row[Any]) -> Changes:
    return _shown(_BatchSettings(**_of_batch(batch)))


async def job_settings(connection: Connection, job: Row[Any]) -> Changes:
    """Those in force, whether they are its own or its batch's."""
    query = select(batches.c.terms, lanes.c.terms).join(batches).where(lanes.c.id == job.lane_id)
    of_batch, own = (await connection.execute(query)).one()
    return _shown(Placement(**_placement(terms_in_force(of_batch, own, "{}"))))


async def _allowed(
    connection: Connection, changes: Changes, caller: Caller, app_id: int, *terms: str
) -> Changes:
    """With a volunteer's id in place of their address."""
    if not caller.is_admin:
        of_app = (await connection.scalar(select(apps.c.manifest).where(apps.c.id == app_id))) or {}
        given = [of_app["job"]["priority"], *(read_terms(each).priority for each in terms)]
        most = min((priority for priority in given if priority is not None), default=0)
        priority = changed_settings(Placement, {}, {"priority": changes.get("priority")}).priority
        check_may_place({k: priority if k == "priority" else v for k, v in changes.items()}, most)
    if "@" in str(who := changes.get("volunteer")):
        return {**changes, "volunteer": (await find_volunteer(connection, str(who))).id}
    return changes


async def _refuse_idle_clearing(connection: Connection, batch: Row[Any], changes: Changes) -> None:
    """Clearing takes back only the batch's own setting, so that it never widens a job's."""
    unset = Placement.model_fields.keys() - read_terms(batch.terms).given().keys()
    if cleared := {key for key in unset & changes.keys() if changes[key] is None}:
        query = select(lanes.c.terms).where(lanes.c.batch_id == batch.id, lanes.c.is_open)
        for terms in map(read_terms, await connection.scalars(query.distinct())):
            for key in sorted(cleared & terms.given().keys()):
                raise MingaError(
                    f"the batch has no {key} to clear, but its jobs were given their own; set "
                    "another for the batch, clear it with `minga set job`, or submit them again"
                )


async def steer_batch(
    connection: Connection, name: str, changes: Changes, caller: Caller
) -> Changes:
    is_it = batches.c.id == (await find_batch(connection, name, caller.only_own)).id
    query = select(batches).where(is_it).with_for_update(key_share=True)
    batch = (await connection.execute(query)).one()
    settings = changed_settings(
        _BatchSettings,
        _of_batch(batch),
        await _allowed(connection, changes, caller, batch.app_id, batch.terms),
    )
    await _refuse_idle_clearing(connection, batch, changes)
    own = settings.model_dump(include={"weight", "expire_after"})
    terms = Terms(**settings.model_dump(exclude=set(own)))
    await check_terms(connection, batch.app_id, terms)
    await connection.execute(update(batches).where(is_it).values(**own, terms=terms.text()))
    await announce_change(connection)
    return _shown(settings)


async def steer_job(
    connection: Connection,
    name: str,
    changes: Changes,
    caller: Caller,
    limits: Limits,
    now: datetime,
) -> Changes:
    await share(connection, Lock.RECALL)
    is_it = jobs.c.id == (await find_job(connection, name, caller.only_own)).id
    job = (
        await connection.execute(select(jobs).where(is_it).with_for_update(key_share=True))
    ).one()
    if job.state != JobState.OPEN:
        raise MingaError(f"the job is {job.state.value}, so it can no longer be placed")
    home = (
        select(lanes.c.terms, batches.c.terms, batches.c.app_id)
        .join(batches)
        .where(lanes.c.id == job.lane_id)
    )
    text, of_batch, app_id = (await connection.execute(home)).one()
    terms = read_terms(text)
    settings = changed_settings(
        Placement,
        _placement(terms),
        await _allowed(connection, changes, caller, app_id, text, of_batch),
    )
    if changes:
        by_hand = [
            key for key in sorted({*terms.by_hand, *changes}) if getattr(settings, key) is not None
        ]
        terms = terms._replace(**settings.model_dump(), by_hand=tuple(by_hand))
        await check_terms(connection, app_id, terms)
        needs = Needs(job.flops, job.memory, job.disk, job.deadline)
        [lane_id] = await open_lanes(connection, job.batch_id, [(needs, terms.text())])
        await connection.execute(update(jobs).where(is_it).values(lane_id=lane_id))
        await connection.execute(
            update(queue).where(queue.c.job_id == job.id).values(lane_id=lane_id)
        )
        # A started job may belong in a narrower lane, which the life cycle knows best.
        await review(connection, [job.id], limits.daily_quota, now)
        await announce_change(connection)
    return await job_settings(
        connection, (await connection.execute(select(jobs).where(is_it))).one()
    )


async def steer_scores(connection: Connection, changes: Changes) -> Changes:
    current = (await connection.execute(select(project.c.scores).with_for_update())).scalar_one()
    scores = changed_settings(Scores, current, changes)
    await connection.execute(
        update(project).values(scores=scores.model_dump(exclude_defaults=True))
    )
    await announce_change(connection)
    return scores.model_dump()
