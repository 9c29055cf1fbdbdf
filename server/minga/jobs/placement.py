"""Checks that a placement names things that exist, and is the caller's to make."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import exists, select

from minga.apps.store import require_versions
from minga.db.engine import Connection
from minga.db.tables import hosts, volunteers
from minga.errors import ForbiddenError, MingaError
from minga.jobs.lanes import Terms
from minga.protocol.resources import Resource


async def check_terms(connection: Connection, app_id: int, terms: Terms) -> None:
    for kind, column, value in (
        ("host", hosts.c.id, terms.host),
        ("volunteer", volunteers.c.id, terms.volunteer),
        ("team", volunteers.c.team, terms.team),
    ):
        if value and not await connection.scalar(select(exists().where(column == value))):
            raise MingaError(f"there is no {kind} {value!r}" + " with members" * (kind == "team"))
    if terms.version:
        await require_versions(connection, app_id, {terms.version})
    is_on_cpu = terms.resource == Resource.CPU
    if (
        terms.resource not in (None, "auto")
        and terms.gpus is not None
        and (terms.gpus > 0) == is_on_cpu
    ):
        raise MingaError(
            f"gpus = {terms.gpus:g} rules out the resource {terms.resource}; change one"
        )


def check_may_place(settings: Mapping[str, Any], priority_in_force: int | None) -> None:
    """For a submitter, who may not pass other people's work, choose hosts or set credit."""
    for key in settings.keys() & {"host", "volunteer", "team", "credit"}:
        raise ForbiddenError(f"only an admin may set {key}")
    if "priority" in settings and (settings["priority"] or 0) > (most := priority_in_force or 0):
        raise ForbiddenError(f"only an admin may set a priority above {most}; use weight")
