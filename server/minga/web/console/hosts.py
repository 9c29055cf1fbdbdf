"""Hosts, and the recall of what they or anything else has returned."""

from typing import Literal
from urllib.parse import urlencode

from fastapi.responses import Response

from minga.actions import audit, hosts, recalls
from minga.actions.changes import changed_settings
from minga.apps.fields import Strict
from minga.figures.fleet import FLEET
from minga.lookups import earners
from minga.results.distrust import Kind
from minga.units import counted
from minga.web.pages.guards import NEWEST, Admin, Before, page_router
from minga.web.pages.rendering import PAGE_SIZE
from minga.web.pages.subjects import TaskCursor, host_facts
from minga.web.parameters import AnyName, Id

router = page_router()


class _Recall(Strict):
    kind: Kind
    name: str


@router.get("/hosts")
async def list_hosts(admin: Admin, before: Before = NEWEST) -> Response:
    async with admin.engine.connect() as connection:
        fleet = await FLEET.get(connection, admin.now)
        found = await earners.newest(connection, "host", before, PAGE_SIZE)
    return admin.page("console/hosts", hosts=found, fleet=fleet)


@router.get("/hosts/{host_id}")
async def show_host(admin: Admin, host_id: Id, before: TaskCursor = "") -> Response:
    return admin.page("console/host", await host_facts(admin, host_id, before))


@router.post("/hosts/{host_id}")
async def change_host(admin: Admin, host_id: Id) -> Response:
    async with admin.changing() as connection:
        await hosts.steer_host(connection, str(host_id), changes := admin.changes())
        return await admin.logged(connection, audit.changed(f"host {host_id}", changes))


@router.post("/hosts/{host_id}/{verb}")
async def act_on_host(
    admin: Admin, host_id: Id, verb: Literal["trust", "distrust", "reset"]
) -> Response:
    async with admin.changing() as connection:
        if verb == "reset":
            await hosts.reset_host(connection, host_id)
        else:
            await hosts.trust_host(connection, host_id, admin.now, is_trusted=verb == "trust")
        did = {"trust": "Trusted", "distrust": "Stopped trusting", "reset": "Reset the quotas of"}
        return await admin.logged(connection, f"{did[verb]} host {host_id}")


@router.get("/recalls")
async def list_recalls(admin: Admin, kind: Kind = "host", name: AnyName = "") -> Response:
    async with admin.engine.connect() as connection:
        found = await recalls.list_recalls(connection)
    return admin.page("console/recalls", recalls=found[::-1][:200], kind=kind, name=name)


@router.post("/recalls")
async def recall(admin: Admin) -> Response:
    wanted, is_trial = changed_settings(_Recall, {}, admin.fields()), bool(admin.text("_trial"))
    made = await recalls.run_recall(
        admin.engine, wanted.kind, wanted.name, admin.now, is_trial=is_trial
    )
    subject, jobs = f"the {made.kind} {made.name}", counted(len(made.jobs), "job")
    if is_trial:
        again = f"admin/recalls?{urlencode(wanted.model_dump())}"
        return admin.go(again, f"A recall of {subject} would run {jobs} again")
    async with admin.changing() as connection:
        return await admin.logged(
            connection, f"Recalled {subject}, to run {jobs} again", "admin/recalls"
        )


@router.post("/recalls/{recall_id}/lift")
async def lift_recall(admin: Admin, recall_id: Id) -> Response:
    async with admin.changing() as connection:
        await recalls.lift_recall(connection, recall_id, admin.now)
        return await admin.logged(connection, f"Lifted recall {recall_id}")
