"""What an admin can change while jobs wait. Each function returns the settings as they then are.

A value of None clears a setting.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError
from sqlalchemy import Row, select, update
from sqlalchemy.dialects.postgresql import insert

from minga.accounts.callers import Caller
from minga.accounts.preferences import DEFAULTS, Venue, read_preferences, write_preferences
from minga.actions.jobs import find_job
from minga.actions.status import find_batch
from minga.apps.fields import Lifetime, Strict, Weight
from minga.apps.manifest import Placement, show_version
from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.db.locks import Lock, share
from minga.db.states import JobState
from minga.db.tables import apps, batches, hosts, jobs, lanes, project, queue, teams, volunteers
from minga.dispatch.policy import Scores
from minga.errors import MingaError, NotFoundError, describe, suggest
from minga.jobs.lanes import Needs, Terms, read_terms, terms_in_force
from minga.jobs.placement import check_may_place, check_terms
from minga.jobs.store import open_lanes
from minga.results.review import review
from minga.settings import Limits

Changes = Mapping[str, Any]
Model = TypeVar("Model", bound=BaseModel)


class _BatchSettings(Placement):
    weight: Weight = 1
    expire_after: Lifetime | None = None


class _VolunteerSettings(Strict):
    weight: Weight = 1
    team: Annotated[str, Field(max_length=100, pattern=r"^[^\x00]+$")] | None = None


class _HostSettings(Strict):
    venue: Venue = ""


def changed_settings(model: type[Model], current: Changes, changes: Changes) -> Model:
    for key in changes.keys() - model.model_fields.keys():
        raise MingaError(f"there is no setting {key!r} here; {suggest(key, model.model_fields)}")
    merged = {key: value for key, value in {**current, **changes}.items() if value is not None}
    try:
        return model.model_validate(merged)
    except ValidationError as error:
        raise MingaError(describe(error.errors())) from None


def _placement(terms: Terms) -> dict[str, Any]:
    return {name: getattr(terms, name) for name in Placement.model_fields}


def _shown(placement: Placement) -> dict[str, Any]:
    version = placement.version and show_version(placement.version)
    return placement.model_dump(mode="json") | {"version": version}


async def find_volunteer(connection: Connection, who: str) -> Row[Any]:
    is_id = who.isascii() and who.isdigit() and len(who) < 10
    named = volunteers.c.id == int(who) if is_id else volunteers.c.email == who.strip().lower()
    query = select(volunteers).where(named).with_for_update(key_share=True)
    if row := (await connection.execute(query)).first():
        return row
    raise NotFoundError(f"no volunteer has the id or email address {who!r}")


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


async def steer_batch(
    connection: Connection, name: str, changes: Changes, caller: Caller
) -> Changes:
    is_it = batches.c.id == (await find_batch(connection, name, caller.only_own)).id
    query = select(batches).where(is_it).with_for_update(key_share=True)
    batch = (await connection.execute(query)).one()
    current = _placement(read_terms(batch.terms)) | {
        "weight": batch.weight,
        "expire_after": batch.expire_after,
    }
    settings = changed_settings(
        _BatchSettings,
        current,
        await _allowed(connection, changes, caller, batch.app_id, batch.terms),
    )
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
    return _shown(Placement(**_placement(terms_in_force(of_batch, terms.text(), "{}"))))


async def steer_volunteer(connection: Connection, who: str, changes: Changes) -> Changes:
    volunteer = await find_volunteer(connection, who)
    current = {"weight": volunteer.weight, "team": volunteer.team}
    settings = changed_settings(_VolunteerSettings, current, changes).model_dump()
    if settings["team"]:
        team = insert(teams).values(name=settings["team"])
        await connection.execute(team.on_conflict_do_nothing())
    await connection.execute(
        update(volunteers).where(volunteers.c.id == volunteer.id).values(settings)
    )
    await announce_change(connection)
    return settings


async def steer_preferences(
    connection: Connection, who: str, venue: str, changes: Changes
) -> Changes:
    """A new venue starts as a copy of the default one. `options.NAME` sets one option."""
    volunteer = await find_volunteer(connection, who)
    by_venue = dict(read_preferences(volunteer.preferences))
    current = (by_venue.get(venue) or by_venue.get("", DEFAULTS)).model_dump()
    if venue and venue not in by_venue and not changes:
        raise NotFoundError(
            f"there is no venue {venue!r}; {suggest(venue, filter(None, by_venue))}"
        )
    plain = {}
    for key, value in changes.items():
        if not key.startswith("options."):
            plain[key] = value
        elif value is None:
            current["options"].pop(key.removeprefix("options."), None)
        else:
            current["options"][key.removeprefix("options.")] = str(value)
    by_venue[venue] = preferences = changed_settings(type(DEFAULTS), current, plain)
    known = set(await connection.scalars(select(apps.c.name)))
    for app in set(preferences.apps) - known if "apps" in changes else ():
        raise MingaError(f"there is no app {app!r}; {suggest(app, known)}")
    if changes:
        await save_preferences(connection, volunteer.id, by_venue)
    return preferences.model_dump(mode="json")


async def save_preferences(
    connection: Connection, volunteer_id: int, by_venue: dict[str, Any]
) -> None:
    try:
        stored = write_preferences(by_venue)
    except ValidationError as error:
        raise MingaError(describe(error.errors())) from None
    change = update(volunteers).where(volunteers.c.id == volunteer_id)
    await connection.execute(change.values(preferences=stored))


async def find_host(connection: Connection, host_id: str, owner_id: int | None = None) -> Row[Any]:
    is_number = host_id.isascii() and host_id.isdigit() and len(host_id) < 10
    is_it = hosts.c.id == (int(host_id) if is_number else 0)
    host = (await connection.execute(select(hosts).where(is_it))).first()
    if not host or owner_id not in (None, host.volunteer_id):
        raise NotFoundError(f"there is no host with the id {host_id!r}")
    return host


async def steer_host(
    connection: Connection, host_id: str, changes: Changes, owner_id: int | None = None
) -> Changes:
    host = await find_host(connection, host_id, owner_id)
    settings = changed_settings(_HostSettings, {"venue": host.venue}, changes).model_dump()
    await connection.execute(update(hosts).where(hosts.c.id == host.id).values(settings))
    return settings


async def steer_scores(connection: Connection, changes: Changes) -> Changes:
    current = (await connection.execute(select(project.c.scores).with_for_update())).scalar_one()
    scores = changed_settings(Scores, current, changes)
    await connection.execute(
        update(project).values(scores=scores.model_dump(exclude_defaults=True))
    )
    await announce_change(connection)
    return scores.model_dump()
