"""The part of the API about apps, their versions and the key that signs them."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Body

from minga.actions import apps, keys, versions
from minga.apps.fields import Name
from minga.apps.manifest import Manifest, Publication, Published, Stage
from minga.apps.plan_classes.spec import PlanClassSpec
from minga.apps.plan_classes.store import add_plan_classes, list_plan_classes
from minga.apps.rotation import Rotation, Signed
from minga.apps.store import find_app
from minga.jobs.views import Backlog, PlanClassView, VersionView
from minga.web.api.auth import Admin, Reader
from minga.web.parameters import AnyName
from minga.web.services import Project

router = APIRouter()


@router.post("/apps")
async def publish_app(project: Project, who: Admin, publication: Publication) -> Published:
    async with project.engine.begin() as connection:
        now = datetime.now(UTC)
        published = await apps.add_app(connection, publication, project.identity, who.id, now)
    project.scheduler.feeder.note_change()
    return published


@router.get("/apps/{app}")
async def get_app(project: Project, who: Reader, app: Name) -> Manifest:
    """Its settings. Only an admin sees its delivery and `env`, which may hold secrets."""
    async with project.engine.connect() as connection:
        _, manifest = await find_app(connection, app, who.app_ids)
    return (
        manifest if who.may("admin") else manifest.model_copy(update={"delivery": None, "env": {}})
    )


@router.get("/apps/{app}/backlog")
async def get_backlog(project: Project, who: Reader, app: Name) -> Backlog:
    async with project.engine.connect() as connection:
        return await apps.app_backlog(connection, app, who, datetime.now(UTC))


@router.get("/versions")
async def get_versions(project: Project, who: Reader, app: Name | None = None) -> list[VersionView]:
    async with project.engine.connect() as connection:
        return await versions.list_versions(connection, app, who)


@router.put("/apps/{app}/stage")
async def set_stage(
    project: Project, _: Admin, app: Name, version: AnyName, stage: Annotated[Stage, Body()]
) -> int:
    """Return how many platforms and plan classes that version has."""
    async with project.engine.begin() as connection:
        count = await versions.set_stage(connection, app, version, stage)
    project.scheduler.feeder.note_change()
    return count


@router.get("/key")
async def get_key(project: Project, _: Admin) -> Signed:
    async with project.engine.connect() as connection:
        return await keys.signed_files(connection)


@router.put("/key", status_code=204)
async def rotate_key(project: Project, _: Admin, rotation: Rotation) -> None:
    async with project.engine.begin() as connection:
        await keys.rotate_key(connection, rotation)
    project.scheduler.feeder.note_change()


@router.post("/plan-classes", status_code=204)
async def put_plan_classes(
    project: Project, _: Admin, specs: Annotated[list[PlanClassSpec], Body(max_length=1000)]
) -> None:
    async with project.engine.begin() as connection:
        await add_plan_classes(connection, specs)
    project.scheduler.feeder.note_change()


@router.get("/plan-classes")
async def get_plan_classes(project: Project, _: Admin) -> list[PlanClassView]:
    async with project.engine.connect() as connection:
        listed = await list_plan_classes(connection)
    return [PlanClassView(name=s.name, resource=s.resource, is_built_in=b) for s, b in listed]
