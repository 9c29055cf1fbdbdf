"""Answers scheduler calls, a group to a transaction."""

import random
from datetime import UTC, datetime
from typing import NamedTuple

from minga.accounts.hosts import Enrolment, enrol, save_profiles
from minga.db.engine import Connection, Engine, brief, is_outage
from minga.db.group_commit import GroupCommit
from minga.db.identity import Identity
from minga.dispatch import host_store, queue_store
from minga.dispatch.feeder import Feeder, Picture
from minga.dispatch.replies import Replies
from minga.dispatch.stock import Stock
from minga.dispatch.visit import Visit, is_recognised
from minga.errors import UnavailableError
from minga.files.links import Links
from minga.jobs.store import lanes_by_id
from minga.logs import log
from minga.protocol.names import TaskKey
from minga.protocol.reply import SchedulerReply, render_reply
from minga.protocol.request import MalformedRequestError, SchedulerRequest
from minga.protocol.request_parser import MAX_REQUEST_SIZE, parse_request
from minga.settings import Settings
from minga.units import HOUR, MB, MINUTE


class _Call(NamedTuple):
    host_id: int
    request: SchedulerRequest
    enrolment: Enrolment | None


class Scheduler:
    def __init__(
        self, engine: Engine, settings: Settings, identity: Identity, links: Links
    ) -> None:
        self.feeder = Feeder(engine, links)
        self._engine = engine
        self._limits = settings.limits
        self._replies = Replies(settings, links, identity.code_sign_key)
        self._commits = GroupCommit(self._commit)

    async def handle(self, body: bytes) -> bytes:
        """Always a reply that the client can read. It acknowledges only what has been committed."""
        try:
            return render_reply(await self._answer(parse_request(body)))
        except MalformedRequestError as error:
            reply = self._replies.refusal(
                f"The server could not read the request: {error}.", MINUTE
            )
        except Exception as error:
            if isinstance(error, UnavailableError) or is_outage(error):
                log.warning("a scheduler call was put off", cause=brief(error))
            else:
                log.exception("a scheduler call failed")
            delay = random.uniform(10, MINUTE)
            reply = self._replies.refusal("The server cannot answer just now.", delay, is_down=True)
        return render_reply(reply)

    def too_large(self) -> bytes:
        notice = (
            f"The request is over {MAX_REQUEST_SIZE // MB} MB. Set max_tasks_reported to 200 in "
            "cc_config.xml, so that this computer reports in parts."
        )
        return render_reply(self._replies.refusal(notice, 10 * MINUTE))

    async def _answer(self, request: SchedulerRequest) -> SchedulerReply:
        visit = None
        if request.host_id > 0:
            visit = await self._commits.submit(
                request.host_id, _Call(request.host_id, request, None)
            )
        if not visit:
            async with self._engine.begin() as connection:
                enrolment = await enrol(connection, request)
            if enrolment:
                call = _Call(enrolment.host_id, request, enrolment)
                visit = await self._commits.submit(call.host_id, call)
        if not visit:
            notice = "No account here has this key. Remove the project and add it again."
            return self._replies.refusal(notice, HOUR)
        return self._replies.answer(visit)

    async def _commit(self, calls: list[_Call]) -> list[Visit | None]:
        """None stands for a host that is not who it says it is."""
        picture = await self.feeder.picture()
        stock = Stock()
        async with self._engine.begin() as connection:
            hosts = await host_store.lock_hosts(connection, [call.host_id for call in calls])
            now = datetime.now(UTC)
            answers = [
                Visit(request, stored, enrolment, now.timestamp())
                if (stored := hosts.get(host_id)) and (enrolment or is_recognised(request, stored))
                else None
                for host_id, request, enrolment in calls
            ]
            if visits := [visit for visit in answers if visit]:
                picture = await self._take_reports(connection, visits, picture, now)
                if any(visit.lost for visit in visits):
                    await _resend_lost(connection, visits, picture, now)
                await _fill(connection, visits, picture, stock)
                await _save(connection, visits, stock, now)
        stock.advance_cursors()
        if stock.ran_dry:
            self.feeder.hurry()
        return answers

    async def _take_reports(
        self, connection: Connection, visits: list[Visit], picture: Picture, now: datetime
    ) -> Picture:
        reports = [row for visit in visits for row in visit.report_rows()]
        running = await host_store.record_reports(
            connection, reports, (visit.stored for visit in visits), now
        )
        versions = picture.catalogue.versions
        if any(task.version_id not in versions for tasks in running.values() for task in tasks):
            # Another process has heard of a new version before this one.
            self.feeder.reload_next_time()
            picture = await self.feeder.picture()
        for visit in visits:
            visit.take_stock(running.get(visit.stored.id, []), picture.catalogue, self._limits)
        return picture


async def _resend_lost(
    connection: Connection, visits: list[Visit], picture: Picture, now: datetime
) -> None:
    job_ids = [task.key.job_id for visit in visits for task in visit.lost]
    jobs = await queue_store.open_jobs(connection, job_ids)
    lanes = await lanes_by_id(connection, [lane_id for lane_id, _ in jobs.values()])
    deadlines: dict[TaskKey, float | None] = {}
    for visit in visits:
        for task in visit.lost:
            lane_id, job = jobs.get(task.key.job_id, (0, None))
            is_wanted = lane_id in lanes and visit.takes_lost_tasks
            if job and is_wanted and visit.planner.resend(task, lanes[lane_id], job):
                deadlines[task.key] = visit.planner.plan.resent[-1].deadline_at
            else:
                deadlines[task.key] = None
                visit.give_up(task, picture.catalogue.versions[task.version_id].resource)
    await host_store.settle_lost(connection, deadlines, now)


async def _fill(
    connection: Connection, visits: list[Visit], picture: Picture, stock: Stock
) -> None:
    """Run every planner until it needs jobs, claim for them all at once, and go round again."""
    # Each group starts at another lane, so that a small batch does not wait behind a large one.
    start = random.randrange(len(picture.lanes) or 1)
    lanes = picture.lanes[start:] + picture.lanes[:start]
    planners = [visit.planner.fill(lanes, stock) for visit in visits]
    while waiting := [(planner, want) for planner in planners if (want := next(planner, None))]:
        planners = [planner for planner, _ in waiting]
        claims, searches = stock.next_claims([want for _, want in waiting])
        if claims:
            for claim, jobs in zip(
                claims, await queue_store.claim(connection, claims), strict=True
            ):
                stock.add_claimed(claim, jobs)
        if searches:
            found = await queue_store.search(connection, searches, stock.claimed)
            for want, jobs in zip(searches, found, strict=True):
                stock.add_found(want, jobs)


async def _save(connection: Connection, visits: list[Visit], stock: Stock, now: datetime) -> None:
    tasks = [
        host_store.task_row(visit.stored.id, visit.stored.volunteer_id, placement)
        for visit in visits
        for placement in visit.planner.plan.new
    ]
    hosts = [visit.host_update() for visit in visits]
    await host_store.save(connection, hosts, tasks, stock.taken.values(), now)
    if changed := {
        visit.stored.id: visit.request.profile
        for visit in visits
        if visit.profile_checksum != visit.stored.profile_checksum
    }:
        await save_profiles(connection, changed)
