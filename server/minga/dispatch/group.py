"""The steps that a group of scheduler calls goes through, in one transaction."""

from collections.abc import Iterable
from datetime import datetime
from random import Random

from minga.db.engine import Connection
from minga.db.states import JobState
from minga.dispatch import host_store, queue_store, task_store
from minga.dispatch.board import Board
from minga.dispatch.paper import spare_copies
from minga.dispatch.planner import Steps
from minga.dispatch.save import job_from_broadcast
from minga.dispatch.stock import Stock, Want
from minga.dispatch.visit import Visit
from minga.jobs.store import lanes_by_id
from minga.protocol.names import TaskKey
from minga.results import trickles

IDLE_SAMPLE = 50


async def hear(connection: Connection, visits: list[Visit], now: datetime) -> None:
    """Store what the hosts report, and find out what each of them holds."""
    reports = [row for visit in visits for row in visit.report_rows()]
    running = await task_store.record_reports(connection, reports, (v.stored for v in visits), now)
    for visit in visits:
        visit.compare_tasks(running.get(visit.host.id, []))
    if strays := [(key, visit.stored) for visit in visits for key in visit.strays]:
        found = await task_store.find_strays(connection, strays)
        for visit in visits:
            visit.take_strays(found.get(visit.host.id, []))
    if messages := [(v.host.volunteer_id, each) for v in visits for each in v.request.trickles]:
        await trickles.receive(connection, messages)
    for visit in visits:
        if visit.stored.has_mail:
            visit.trickles = await trickles.collect(
                connection, (task.key for task in visit.running)
            )


async def plan(
    connection: Connection, visits: list[Visit], board: Board, now: datetime, chance: Random
) -> Stock:
    for visit in visits:
        visit.start_planning(board, chance)
    if any(visit.lost for visit in visits):
        await _resend_lost(connection, visits, board, now, chance)
    if board.broadcasts:
        await _broadcast(connection, visits, board)

    stock = Stock(board.shares, board.policy.first_attempt)

    async def run(planners: Iterable[Steps]) -> None:
        """Run every planner until it needs something, get that for all at once, and go round."""
        while waiting := [(steps, asked) for steps in planners for asked in _next(steps)]:
            planners = [steps for steps, _ in waiting]
            if any(asked is None for _, asked in waiting):
                calling = [visit.host.id for visit in visits]
                idle = await host_store.idle_hosts(connection, calling, now, IDLE_SAMPLE)
                out = {lane.id: sent.copies for lane, sent in stock.sent()}
                sample = [(each.host, each.idle) for each in idle]
                out_of = idle[0].out_of if idle else 0
                stock.spare = spare_copies(sample, out_of, board, out, now.timestamp())
            await _restock(connection, stock, [asked for _, asked in waiting if asked])

    await run([visit.planner.fill_idle(stock) for visit in visits])
    await run([visit.planner.fill_buffers(stock) for visit in visits])
    return stock


def _next(steps: Steps) -> tuple[Want | None, ...]:
    for asked in steps:
        return (asked,)
    return ()


async def _restock(connection: Connection, stock: Stock, wants: list[Want]) -> None:
    claims, searches = stock.next_claims(wants)
    if claims:
        for claim, jobs in zip(claims, await queue_store.claim(connection, claims), strict=True):
            stock.add_claimed(claim, jobs)
    if searches:
        found = await queue_store.search(connection, searches, stock.claimed)
        for want, jobs in zip(searches, found, strict=True):
            stock.add_found(want, jobs)


async def _resend_lost(
    connection: Connection, visits: list[Visit], board: Board, now: datetime, chance: Random
) -> None:
    lost = [task.key.job_id for v in visits for task in v.lost if task.job_state == JobState.OPEN]
    jobs = await queue_store.open_jobs(connection, lost)
    lanes = await lanes_by_id(connection, [lane_id for lane_id, _ in jobs.values()])
    deadlines: dict[TaskKey, float | None] = {}
    for visit in visits:
        resends = []
        for task in visit.lost:
            lane_id, job = jobs.get(task.key.job_id, (0, None))
            is_wanted = lane_id in lanes and visit.takes_lost_tasks
            if job and is_wanted and visit.planner.resend(task, lanes[lane_id], job):
                resends.append((task, lanes[lane_id], job))
            else:
                visit.give_up(task)
        if len(resends) < len(visit.lost):
            # The tasks that were given up must not count against the host's limits.
            visit.start_planning(board, chance)
            for resend in resends:
                visit.planner.resend(*resend)
        deadlines |= dict.fromkeys(task.key for task in visit.lost if task not in visit.running)
        deadlines |= {
            TaskKey(p.job.id, p.attempt): p.deadline_at for p in visit.planner.plan.resent
        }
    await task_store.settle_lost(connection, deadlines, now)


async def _broadcast(connection: Connection, visits: list[Visit], board: Board) -> None:
    for broadcast in board.broadcasts:
        for visit in visits:
            if broadcast.id in (visit.stored.broadcasts_had or ()):
                continue
            offer = visit.planner.broadcast_offer(broadcast.lane, broadcast.job)
            if offer and (job := await job_from_broadcast(connection, broadcast, visit.host.id)):
                visit.planner.place(broadcast.lane, job, offer)
