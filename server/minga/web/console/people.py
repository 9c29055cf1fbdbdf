"""Volunteers and their roles."""

from fastapi.responses import Response

from minga.actions import access, audit, people
from minga.actions.changes import changed_settings
from minga.db.engine import Connection
from minga.figures.history import credit_over_time
from minga.jobs.access_views import Submitter
from minga.lookups import earners
from minga.lookups.apps import list_apps
from minga.web.pages.guards import NEWEST, Admin, Before, page_router
from minga.web.pages.rendering import PAGE_SIZE
from minga.web.pages.visitor import Visitor
from minga.web.parameters import Id

router = page_router("/people")


@router.get("")
async def list_people(admin: Admin, before: Before = NEWEST) -> Response:
    async with admin.engine.connect() as connection:
        return admin.page(
            "console/people",
            admins=await earners.flagged(connection, "is_admin"),
            submitters=await access.list_submitters(connection),
            blocked=await earners.flagged(connection, "is_blocked"),
            volunteers=await earners.newest(connection, "volunteer", before, PAGE_SIZE),
            apps=[app.name for app in await list_apps(connection)],
        )


@router.get("/{volunteer_id}")
async def show_person(admin: Admin, volunteer_id: Id, before: Before = NEWEST) -> Response:
    async with admin.engine.connect() as connection:
        who = await earners.one(connection, "volunteer", volunteer_id)
        return admin.page(
            "console/person",
            who=who,
            submitter=next(iter(await access.list_submitters(connection, who.id)), None),
            hosts=await earners.hosts_of(connection, who.id, before, PAGE_SIZE),
            history=await credit_over_time(connection, "volunteer", who, admin.now),
            apps=[app.name for app in await list_apps(connection)],
        )


async def _link(admin: Visitor, connection: Connection, volunteer_id: int) -> str:
    url, secret = admin.settings.url, admin.project.identity.secret
    return await people.password_link(connection, str(volunteer_id), url, secret, admin.now)


async def _granted(
    admin: Visitor, connection: Connection, volunteer_id: int, role: str
) -> Response:
    did, link = f"Made volunteer {volunteer_id} {role}", ""
    if not (await people.find_volunteer(connection, str(volunteer_id))).is_confirmed:
        did += ". To open the console, they must set a password through the link shown"
        link = await _link(admin, connection, volunteer_id)
    return await admin.logged(connection, did, f"admin/people/{volunteer_id}", link)


@router.post("/submitters")
async def put_submitter(admin: Admin) -> Response:
    wanted = changed_settings(Submitter, {}, admin.fields() | {"apps": admin.texts("apps")})
    async with admin.changing() as connection:
        volunteer_id = await access.put_submitter(connection, wanted, admin.now)
        role = f"a submitter for {', '.join(wanted.apps)}"
        return await _granted(admin, connection, volunteer_id, role)


@router.post("/admins")
async def add_admin(admin: Admin) -> Response:
    async with admin.changing() as connection:
        volunteer_id = await access.add_admin(connection, admin.text("email"), admin.now)
        return await _granted(admin, connection, volunteer_id, "an admin")


@router.post("/{volunteer_id}")
async def change_person(admin: Admin, volunteer_id: Id) -> Response:
    async with admin.changing() as connection:
        await people.steer_volunteer(
            connection, str(volunteer_id), changes := admin.changes(), admin.now
        )
        return await admin.logged(connection, audit.changed(f"volunteer {volunteer_id}", changes))


@router.post("/{volunteer_id}/remove-role")
async def remove_role(admin: Admin, volunteer_id: Id) -> Response:
    async with admin.changing() as connection:
        if (await earners.one(connection, "volunteer", volunteer_id)).is_admin:
            await access.remove_admin(connection, volunteer_id, admin.caller)
        else:
            await access.remove_submitter(connection, str(volunteer_id))
        return await admin.logged(
            connection, f"Took volunteer {volunteer_id}'s role and tokens away"
        )


@router.post("/{volunteer_id}/password-link")
async def make_password_link(admin: Admin, volunteer_id: Id) -> Response:
    async with admin.changing() as connection:
        did = f"Made a password link for volunteer {volunteer_id}. It works once, within 3 days"
        return await admin.logged(
            connection, did, secret=await _link(admin, connection, volunteer_id)
        )
