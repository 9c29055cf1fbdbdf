"""Watching and steering batches."""

from typing import Literal

from fastapi.responses import Response

from minga.actions import audit, jobs, steer
from minga.actions import batches as actions
from minga.actions.failures import SAMPLE, failures
from minga.figures.work import WORK
from minga.lookups import batches
from minga.results.cancel import cancel_batch
from minga.units import counted
from minga.web.console.jobs import why_waiting
from minga.web.pages.guards import NEWEST, Before, Staff, page_router
from minga.web.pages.rendering import PAGE_SIZE
from minga.web.parameters import After, Id

router = page_router("/batches")


@router.get("")
async def list_batches(staff: Staff, before: Before = NEWEST, only_open: bool = False) -> Response:
    async with staff.engine.connect() as connection:
        work, own = await WORK.get(connection, staff.now), staff.caller.only_own
        found = await batches.newest(
            connection, work.value, own, PAGE_SIZE, before=before, only_open=only_open
        )
    return staff.page("console/batches", batches=found, only_open=only_open, as_of=work.at)


@router.get("/{batch_id}")
async def show_batch(
    staff: Staff, batch_id: Id, listing: batches.Listing | None = None, before: After = 2**62
) -> Response:
    async with staff.engine.connect() as connection:
        row = await batches.by_id(connection, batch_id, staff.caller.only_own)
        batch = await batches.progress(connection, row, staff.now)
        listing = listing or ("ended" if row.last_rank else "open")
        is_stuck = batch["jobs"].waiting and not batch["jobs"].running
        waiting = await jobs.an_open_job(connection, row) if is_stuck else None
        return staff.page(
            "console/batch",
            batch=batch,
            listing=listing,
            jobs=await batches.jobs_in(connection, batch_id, listing, before, PAGE_SIZE),
            failures=await failures(connection, row, is_sample=True),
            is_sample=row.total > SAMPLE,
            settings=steer.batch_settings(row),
            why=waiting and await why_waiting(staff, connection, waiting),
            history=await batches.ended_over_time(connection, row),
        )


@router.post("/{batch_id}")
async def change_batch(staff: Staff, batch_id: Id) -> Response:
    async with staff.changing() as connection:
        name = (await batches.by_id(connection, batch_id, staff.caller.only_own)).name
        await steer.steer_batch(connection, name, changes := staff.changes(), staff.caller)
        return await staff.logged(connection, audit.changed(f"the batch {name}", changes))


@router.post("/{batch_id}/{verb}")
async def act_on_batch(
    staff: Staff, batch_id: Id, verb: Literal["pause", "resume", "cancel", "retry", "retire"]
) -> Response:
    caller, now = staff.caller, staff.now
    async with staff.changing() as connection:
        batch = await batches.by_id(connection, batch_id, caller.only_own)
        match verb:
            case "pause" | "resume":
                await actions.set_paused(connection, batch_id, is_paused=verb == "pause")
                did = f"{verb.capitalize()}d"
            case "cancel":
                count = await cancel_batch(connection, batch_id, batch.name, now)
                did = f"Cancelled {counted(count, 'job')} of"
            case "retry":
                count = await actions.retry_failed(
                    connection, batch.name, staff.fields(), caller, now
                )
                did = f"Retried {counted(count, 'job')} of"
            case "retire":
                await actions.retire_batch(connection, batch, now)
                did = "Retired"
        return await staff.logged(connection, f"{did} the batch {batch.name}")
