"""Answers scheduler calls, a group to a transaction."""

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
from minga.errors import UnavailableError
from minga.files.links import Links
from minga.logs import log
from minga.protocol.reply import SchedulerReply, render_reply
from minga.protocol.request import MalformedRequestError, SchedulerRequest
from minga.protocol.request_parser import MAX_REQUEST_SIZE, parse_request
from minga.settings import Settings
from minga.units import HOUR, MB, MINUTE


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
        self._commits = GroupCommit(self._commit)

    async def handle(self, body: bytes, address: str) -> bytes:
        """Always a reply that the client can read. It acknowledges only what has been committed."""
        try:
            return render_reply(await self._answer(parse_request(body), self._network(address)))
        except MalformedRequestError as error:
            reply = self._replies.refusal(
                f"The server could not read the request: {error}.", MINUTE
            )
        except Exception as error:
            if isinstance(error, UnavailableError) or is_outage(error):
                log.warning("a scheduler call was put off", cause=brief(error))
            else:
                log.exception("a scheduler call failed")
            delay = self._chance.uniform(10, MINUTE)
            reply = self._replies.refusal("The server cannot answer just now.", delay, is_down=True)
        return render_reply(reply)

    def too_large(self) -> bytes:
        notice = (
            f"The request is over {MAX_REQUEST_SIZE // MB} MB. Set max_tasks_reported to 200 in "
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
            async with self._engine.begin() as connection:
                enrolment = await enrol(connection, request)
            if enrolment:
                call = _Call(enrolment.host_id, request, enrolment, network)
                visit = await self._commits.submit(call.host_id, call)
        if not visit:
            notice = "No account here has this key. Remove the project and add it again."
            return self._replies.refusal(notice, HOUR)
        reply = self._replies.answer(visit)
        if old:
            rename_reply(reply, old)
        return reply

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
