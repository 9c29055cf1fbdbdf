"""Why a host gets no work and why a job is not done, found by running the real planner."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import Row, select

from minga.actions.jobs import describe_job, find_job_by_id
from minga.db.engine import Connection
from minga.db.tables import queue
from minga.dispatch import host_store, task_store
from minga.dispatch.board import Board
from minga.dispatch.census import ACTIVE_FOR
from minga.dispatch.feeder import load_board
from minga.dispatch.host import Host
from minga.dispatch.paper import PaperStock, plan_on_paper
from minga.dispatch.refusals import Refusal, Rule
from minga.dispatch.shares import Shares
from minga.errors import NotFoundError
from minga.files.links import Links
from minga.jobs.lanes import Needs
from minga.jobs.store import lanes_by_id, waiting_lanes
from minga.jobs.views import JobView, Reason, ResourceOutlook, WhyHost, WhyJob
from minga.settings import Limits
from minga.units import counted

MAX_HOSTS_TRIED = 2000
_COUNT_UP_TO = 300


def _reason(refusals: list[Refusal]) -> Reason:
    first = refusals[0]
    name = first.rule.name.lower()
    return Reason(rule=name, hosts=len(refusals), message=str(first), remedy=first.rule.remedy)


async def fresh_board(connection: Connection, links: Links, limits: Limits) -> Board:
    lanes = await waiting_lanes(connection, _COUNT_UP_TO)
    return await load_board(connection, links, limits, Shares(), lanes)


async def why_host(connection: Connection, board: Board, host_id: int, now: datetime) -> WhyHost:
    if not (found := await host_store.named_hosts(connection, [host_id], now)):
        raise NotFoundError(f"there is no host {host_id}; `minga host list` shows them")
    [host] = await task_store.as_if_calling(connection, found)
    plan = plan_on_paper(host, board, PaperStock(), now.timestamp())
    outlooks = []
    for resource in host.demands:
        refusal = plan.refusals.get(resource)
        if refusal and refusal.rule is Rule.NO_JOBS and (others := _placed_elsewhere(board, host)):
            refusal = others
        count = sum(placement.offer.version.resource is resource for placement in plan.new)
        reason = _reason([refusal]) if refusal else None
        outlooks.append(ResourceOutlook(resource=resource, would_get=count, reason=reason))
    return WhyHost(
        id=host.id,
        name=host.profile.name,
        seen_at=found[0].seen_at,
        tasks_held=len(host.tasks),
        resources=outlooks,
    )


def _placed_elsewhere(board: Board, host: Host) -> Refusal | None:
    """The planner never even sees such lanes."""
    if not board.lanes or any(True for _ in board.families_for(host)):
        return None
    app = board.catalogue.apps[next(iter(board.lanes.values())).share.app_id]
    return Refusal(Rule.PLACED_ELSEWHERE, None, app.manifest.name)


async def why_job(
    connection: Connection,
    links: Links,
    limits: Limits,
    job: Row[Any],
    now: datetime,
    sample: Collection[int] | None = None,
) -> WhyJob:
    """It is tried on the hosts in `sample`, or else on those that called last."""
    queued = (await connection.execute(select(queue).where(queue.c.job_id == job.id))).first()
    if job.is_queued and not queued:
        # It went out just now.
        job = await find_job_by_id(connection, job.id, None)
    view = await describe_job(connection, job)
    lanes = await lanes_by_id(connection, [queued.lane_id] if queued else [])
    if view.set_aside_for or not (queued and lanes):
        return WhyJob(name=job.name, state=view.state, summary=_story(view))
    if job.is_paused:
        return WhyJob(
            name=job.name, state=view.state, summary="Its batch is paused. Use `minga resume`."
        )

    needs = Needs(job.flops, job.memory, job.disk, job.deadline)
    lane = replace(
        lanes[queued.lane_id],
        declared=needs,
        jobs=1,
        copies=queued.copies,
        sole_network=queued.network,
    )
    since, placed_on = now - ACTIVE_FOR, lane.terms.host or 0
    if sample is None:
        active = await host_store.active_hosts(connection, since, now, MAX_HOSTS_TRIED, placed_on)
    else:
        active = await host_store.named_hosts(connection, {*sample, placed_on}, now)
    hosts = await task_store.as_if_calling(connection, active)
    board = await load_board(connection, links, limits, Shares(), [lane])

    stopped: defaultdict[Rule, list[Refusal]] = defaultdict(list)
    for host in hosts:
        plan = plan_on_paper(host, board, PaperStock(barred=queued.barred), now.timestamp())
        if not plan.new and (bound := plan.binding_refusal):
            if (
                bound.rule in (Rule.NONE_LEFT, Rule.SAME_NETWORK)
                and host.volunteer_id in queued.barred
            ):
                bound = bound._replace(rule=Rule.OWN_JOBS)
            bound = _placed_elsewhere(board, host) or bound
            stopped[bound.rule].append(bound)
        # Thousands of plans would hold up the clients that this process serves.
        await asyncio.sleep(0)
    able = len(hosts) - sum(map(len, stopped.values()))
    waits = f"It waits for {counted(queued.copies, 'more task')}"
    if able:
        summary = f"{waits}, and will go out when its turn comes and an able host asks for work."
    elif hosts:
        summary = f"{waits}, and no active host{' that was tried' * bool(sample)} can take it."
    else:
        summary = f"{waits}, and no host has called in the last {ACTIVE_FOR.days} days. Attach one."
    return WhyJob(
        name=job.name,
        state=view.state,
        summary=summary,
        hosts_tried=len(hosts),
        hosts_able=able,
        reasons=[_reason(refusals) for refusals in sorted(stopped.values(), key=len, reverse=True)],
    )


def _story(job: JobView) -> str:
    if job.set_aside_for:
        return f"It is set aside, and will be tried again: {job.set_aside_for}"
    if job.state != "running":
        return f"It has failed: {job.failure}." if job.failure else f"It is {job.state}."
    if running := [task for task in job.tasks if task.state == "running"]:
        due = (f"host {task.host}, due {task.deadline_at:%Y-%m-%d %H:%M} UTC" for task in running)
        return f"It is running on {', and on '.join(due)}."
    return "Its tasks are back, and wait to be judged. `minga duties` shows whether that is late."
