"""Answers scheduler calls, a group to a transaction."""

import asyncio
import random
from datetime import UTC, datetime
from typing import NamedTuple

from minga.accounts.hosts import Enrolment, enrol
from minga.accounts.networks import network_numbering
from minga.db.engine import Engine, brief, is_outage
from minga.db.group_commit import GroupCommit
from minga.db.identity import Identity
from minga.dispatch import group, host_store
from minga.dispatch.feeder import Feeder
from minga.dispatch.old_names import rename_reply, rename_request
from minga.dispatch.replies import Replies
from minga.dispatch.save import save
from minga.dispatch.visit import Visit, is_recognised
from minga.files.links import Links
from minga.logs import log
from minga.protocol.reply import SchedulerReply, render_reply
from minga.protocol.request import MalformedRequestError, SchedulerRequest
from minga.protocol.request_parser import parse_request
from minga.settings import Settings
from minga.units import HOUR, MINUTE

BUSY_FROM = 1000
"""Calls that wait in one process. From here on it takes reports, and gives no work."""
SHORT_WAIT, MAINTENANCE_WAIT = (10, MINUTE), (2 * MINUTE, 10 * MINUTE)
ENROLMENTS_AT_ONCE = 4
_BUSY = "The server is busy, and will have work shortly."


class _Call(NamedTuple):
    host_id: int
    request: SchedulerRequest
    enrolment: Enrolment | None
    network: int | None


class Scheduler:
    def __init__(
        self, engine: Engine, settings: Settings, identity: Identity, links: Links
    ) -> None:
        self.feeder = Feeder(engine, links, settings.limits)
        self._engine = engine
        self._identity = identity
        self._chance = random.Random()
        self._replies = Replies(settings, links)
        self._network = network_numbering(identity.secret, settings.exempt_networks)
        self._enrolling, self._enrolments = 0, asyncio.Semaphore(ENROLMENTS_AT_ONCE)
        self._commits = GroupCommit(self._commit)

    async def handle(self, body: bytes, address: str, *, is_shortened: bool = False) -> bytes:
        """Always a reply that the client can read. It acknowledges only what has been committed."""
        try:
            request = parse_request(body)
            if is_shortened:
                # A log may have imitated the place where it was cut.
                request.lists_every_task, request.reports = False, request.reports[:-1]
            return render_reply(await self._admit(request, self._network(address)))
        except MalformedRequestError as error:
            reply = self._replies.refusal(
                f"The server could not read the request: {error}.", MINUTE
            )
        except Exception as error:
            if is_outage(error):
                log.warning("a scheduler call was put off", cause=brief(error))
            else:
                log.exception("a scheduler call failed")
            return self.not_now()
        return render_reply(reply)

    def not_now(self) -> bytes:
        return render_reply(self._put_off("The server cannot answer just now.", *SHORT_WAIT))

    def _put_off(self, message: str, soonest: float, latest: float) -> SchedulerReply:
        """The waits are spread, so that hosts do not all come back at once."""
        return self._replies.refusal(message, self._chance.uniform(soonest, latest), is_down=True)

    async def _admit(self, request: SchedulerRequest, network: int | None) -> SchedulerReply:
        if notice := (await self.feeder.board()).policy.maintenance:
            return self._put_off(notice, *MAINTENANCE_WAIT)
        if self._commits.backlog + self._enrolling < BUSY_FROM:
            return await self._answer(request, network)
        if not request.reports:
            return self._put_off(_BUSY, *SHORT_WAIT)
        had_asked, request.demands = bool(request.demands), {}
        reply = await self._answer(request, network)
        if had_asked:
            reply.messages.append(_BUSY)
            reply.call_back_after = max(reply.request_delay, self._chance.uniform(*SHORT_WAIT))
        return reply

    def too_large(self) -> bytes:
        notice = (
            "The request is too large. Set max_tasks_reported to 200 in "
            "cc_config.xml, so that this computer reports in parts."
        )
        return render_reply(self._replies.refusal(notice, 10 * MINUTE))

    async def _answer(self, request: SchedulerRequest, network: int | None) -> SchedulerReply:
        visit, identity = None, self._identity
        old = identity.is_imported and await rename_request(self._engine, identity, request)
        if request.host_id > 0:
            visit = await self._commits.submit(
                request.host_id, _Call(request.host_id, request, None, network)
            )
        if not visit:
            enrolment = await self._enrol(request)
            if enrolment:
                call = _Call(enrolment.host_id, request, enrolment, network)
                visit = await self._commits.submit(call.host_id, call)
        if not visit:
            notice = "No account here has this key. Remove the project and add it again."
            return self._replies.refusal(notice, HOUR)
        reply = self._replies.answer(visit)
        if identity.is_imported:
            rename_reply(reply, old or {}, request.sticky_files)
        return reply

    async def _enrol(self, request: SchedulerRequest) -> Enrolment | None:
        """A rush of new hosts must leave connections for the others."""
        self._enrolling += 1
        try:
            async with self._enrolments, self._engine.begin() as connection:
                return await enrol(connection, request)
        finally:
            self._enrolling -= 1

    async def _commit(self, calls: list[_Call]) -> list[Visit | None]:
        """None stands for a host that is not who it says it is."""
        board = await self.feeder.board()
        async with self._engine.begin() as connection:
            hosts = await host_store.lock_hosts(connection, [call.host_id for call in calls])
            now = datetime.now(UTC)
            answers = [
                Visit(request, stored, enrolment, now.timestamp(), network)
                if (stored := hosts.get(host_id)) and (enrolment or is_recognised(request, stored))
                else None
                for host_id, request, enrolment, network in calls
            ]
            if not (visits := [visit for visit in answers if visit]):
                return answers
            await group.hear(connection, visits, now)
            known = board.catalogue.versions
            if any(task.version_id not in known for visit in visits for task in visit.host.tasks):
                # Another process has heard of a new version before this one.
                self.feeder.note_change()
                board = await self.feeder.board()
            stock = await group.plan(connection, visits, board, now, self._chance)
            refilled = await save(connection, visits, stock, now)
        stock.advance_cursors()
        self.feeder.note_dry(stock.dry_lanes)
        if spent := [lane.id for lane, sent in stock.sent() if board.count_out(lane, sent)]:
            self.feeder.note_change(spent)
        if refilled:
            self.feeder.note_event(refilled, only_retries=True)
        return answers
