"""A project's own plan classes."""

from collections.abc import Sequence
from functools import lru_cache

from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert

from minga.apps.plan_classes.compiled import PlanClass
from minga.apps.plan_classes.files import built_in, find_spec
from minga.apps.plan_classes.spec import PlanClassSpec
from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.db.tables import plan_classes, versions
from minga.errors import MingaError

OwnClasses = dict[str, str]
"""Each one's JSON, by name."""


async def add_plan_classes(connection: Connection, specs: Sequence[PlanClassSpec]) -> None:
    """A class takes the place of any other of its name, for versions that are published too."""
    for spec in specs:
        differing = select(versions.c.resource).where(
            versions.c.plan_class == spec.name, versions.c.resource != spec.resource
        )
        if resource := await connection.scalar(differing.limit(1)):
            raise MingaError(
                f"published versions use {spec.name!r} on the resource {resource}, which cannot "
                "change; give the class another name"
            )
        values = {"name": spec.name, "spec": spec.model_dump_json(exclude_defaults=True)}
        await connection.execute(
            insert(plan_classes)
            .values(values)
            .on_conflict_do_update(index_elements=["name"], set_=values)
        )
    await announce_change(connection)


async def own_classes(connection: Connection) -> OwnClasses:
    return {row.name: row.spec for row in await connection.execute(select(plan_classes))}


def find_plan_class(name: str, own: OwnClasses) -> PlanClass:
    return _compiled(name, tuple(own.items()))


@lru_cache(1024)
def _compiled(name: str, own: tuple[tuple[str, str], ...]) -> PlanClass:
    specs = {key: PlanClassSpec.model_validate_json(spec) for key, spec in own}
    return PlanClass(find_spec(name, specs))


async def list_plan_classes(connection: Connection) -> list[tuple[PlanClassSpec, bool]]:
    """Each with whether it is built in."""
    own = await own_classes(connection)
    return [
        (find_plan_class(name, own).spec, name not in own) for name in sorted({*own, *built_in()})
    ]
