"""Apps, their versions and plan classes."""

from typing import Literal

from fastapi.responses import Response

from minga.actions import audit
from minga.actions.app_settings import editable_settings, steer_app
from minga.actions.versions import set_stage
from minga.apps.fields import Name
from minga.apps.store import find_app
from minga.figures.fleet import REACH
from minga.figures.work import WORK
from minga.lookups import apps
from minga.web.pages.guards import Admin, Staff, page_router

router = page_router()


@router.get("/apps")
async def list_apps(staff: Staff) -> Response:
    async with staff.engine.connect() as connection:
        found = await apps.list_apps(connection, staff.caller.app_ids)
        work = {app.id: app.jobs for app in (await WORK.get(connection, staff.now)).value.apps}
    return staff.page("console/apps", apps=found, work=work)


@router.get("/apps/{name}")
async def show_app(staff: Staff, name: Name) -> Response:
    async with staff.engine.connect() as connection:
        app_id, manifest = await find_app(connection, name, staff.caller.app_ids)
        return staff.page(
            "console/app",
            app=(await apps.list_apps(connection, [app_id]))[0],
            manifest=manifest,
            settings=editable_settings(manifest),
            versions=await apps.versions_of(connection, app_id),
            scales=await apps.scale_history(connection, app_id),
        )


@router.post("/apps/{name}")
async def change_app(admin: Admin, name: Name) -> Response:
    async with admin.changing() as connection:
        await steer_app(connection, name, changes := admin.changes())
        return await admin.logged(connection, audit.changed(f"the app {name}", changes))


@router.post("/apps/{name}/{stage}")
async def move_version(
    admin: Admin, name: Name, stage: Literal["live", "beta", "deprecated"]
) -> Response:
    async with admin.changing() as connection:
        await set_stage(connection, name, version := admin.text("version"), stage)
        return await admin.logged(connection, f"Made {name}/{version} {stage}")


@router.get("/plan-classes")
async def plan_classes(admin: Admin) -> Response:
    async with admin.engine.connect() as connection:
        return admin.page("console/plan_classes", reach=await REACH.get(connection, admin.now))
