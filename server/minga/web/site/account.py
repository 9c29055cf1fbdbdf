"""A volunteer's own credit, hosts and tasks."""

from fastapi.responses import Response

from minga.actions.hosts import find_host, steer_host
from minga.figures.history import credit_over_time
from minga.lookups import earners, site, tasks
from minga.web.pages.guards import NEWEST, Before, Member, page_router
from minga.web.pages.rendering import PAGE_SIZE
from minga.web.pages.subjects import TaskCursor, host_facts, task_facts
from minga.web.parameters import Attempt, Id, JobId
from minga.web.site.preferences import venues_of

router = page_router("/account")


@router.get("")
async def overview(member: Member) -> Response:
    async with member.engine.connect() as connection:
        who = await earners.one(connection, "volunteer", member.me.id)
        return member.page(
            "account/overview",
            who=who,
            texts=await site.texts(connection),
            hosts=await earners.hosts_of(connection, who.id, NEWEST, 5),
            history=await credit_over_time(connection, "volunteer", who, member.now),
        )


@router.get("/hosts")
async def own_hosts(member: Member, before: Before = NEWEST) -> Response:
    async with member.engine.connect() as connection:
        hosts = await earners.hosts_of(connection, member.me.id, before, PAGE_SIZE)
    return member.page("account/hosts", hosts=hosts)


@router.get("/hosts/{host_id}")
async def own_host(member: Member, host_id: Id, before: TaskCursor = "") -> Response:
    async with member.engine.connect() as connection:
        await find_host(connection, str(host_id), member.me.id)
        venues = venues_of(await earners.one(connection, "volunteer", member.me.id))
    return member.page("account/host", await host_facts(member, host_id, before), venues=venues)


@router.post("/hosts/{host_id}")
async def set_venue(member: Member, host_id: Id) -> Response:
    async with member.changing() as connection:
        await steer_host(connection, str(host_id), {"venue": member.text("venue")}, member.me.id)
    return member.go(message="Saved. The computer hears of it at its next call")


@router.get("/tasks")
async def own_tasks(member: Member, before: TaskCursor = "") -> Response:
    async with member.engine.connect() as connection:
        hosts = await tasks.hosts_seen_last(connection, member.me.id)
        found = await tasks.tasks_of(connection, hosts, before, PAGE_SIZE)
    return member.page("account/tasks", tasks=found, is_partial=len(hosts) == tasks.MAX_HOSTS)


@router.get("/tasks/{job_id}/{attempt}")
async def own_task(member: Member, job_id: JobId, attempt: Attempt) -> Response:
    async with member.engine.connect() as connection:
        facts = await task_facts(connection, job_id, attempt, volunteer_id=member.me.id)
    if facts["task"].state == "rejected":
        # The validator's words might give the right answer away.
        facts["task"].cause = "the validator rejected it"
    return member.page("account/task", task=facts["task"], app=facts["job"].app)
