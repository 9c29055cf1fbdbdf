"""The console's first page, its search and its audit log."""

from datetime import timedelta
from typing import Annotated, Any

from fastapi import Query
from fastapi.responses import Response

from minga.actions import audit
from minga.duties.alarms import list_alarms
from minga.duties.catalogue import INTERVALS
from minga.duties.status import duty_views
from minga.figures.backlogs import BACKLOGS
from minga.figures.community import COMMUNITY
from minga.figures.fleet import FLEET
from minga.figures.history import samples_since
from minga.figures.work import WORK
from minga.lookups import batches, earners, site
from minga.lookups.apps import list_apps
from minga.web.pages.guards import Admin, Staff, page_router
from minga.web.pages.rendering import PAGE_SIZE
from minga.web.parameters import After, AnyName

FOUND_OF_EACH = 20

router = page_router()


@router.get("")
async def dashboard(staff: Staff, days: Annotated[int, Query(ge=1, le=30)] = 1) -> Response:
    if not staff.me.is_admin:
        return staff.go("admin/batches")
    now = staff.now
    async with staff.engine.connect() as connection:
        return staff.page(
            "console/dashboard",
            days=days,
            work=(work := await WORK.get(connection, now)),
            fleet=await FLEET.get(connection, now),
            community=(await COMMUNITY.get(connection, now)).value,
            duties=await duty_views(connection, now, (await BACKLOGS.get(connection, now)).value),
            alarms=await list_alarms(connection, now, INTERVALS),
            samples=await samples_since(connection, now - timedelta(days), now),
            batches=await batches.newest(connection, work.value, None, 8, only_open=True),
            milestones=await site.milestones(connection),
        )


@router.get("/search")
async def search(staff: Staff, q: AnyName = "") -> Response:
    found: dict[str, Any] = dict.fromkeys(("apps", "batches", "jobs", "volunteer", "host", "team"))
    own, most = staff.caller.only_own, FOUND_OF_EACH
    if q := q.strip():
        async with staff.engine.connect() as connection:
            work = (await WORK.get(connection, staff.now)).value
            apps = await list_apps(connection, staff.caller.app_ids)
            found["apps"] = [app for app in apps if q.lower() in app.name.lower()]
            found["batches"] = await batches.newest(connection, work, own, most, holding=q)
            found["jobs"] = await batches.jobs_named(connection, q, own, most)
            for kind in ("volunteer", "host", "team") if staff.me.is_admin else ():
                found[kind] = await earners.named(connection, kind, q, most)
    return staff.page("console/search", q=q, found=found)


@router.get("/audit")
async def audit_log(admin: Admin, before: After = 2**62) -> Response:
    async with admin.engine.connect() as connection:
        entries = await audit.entries(connection, before, PAGE_SIZE)
    return admin.page("console/audit", entries=entries)
