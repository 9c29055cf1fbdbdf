"""One host's call, from the moment that its record is locked to the moment that it is saved."""

import re
from hmac import compare_digest
from random import Random

from minga.accounts.hosts import UNCONFIRMED, Enrolment, profile_checksum
from minga.apps.key_chain import KeyChain
from minga.db.states import JobState, TaskState
from minga.dispatch.board import Board
from minga.dispatch.host import Running, quota_day, write_sent_today
from minga.dispatch.host_store import StoredHost
from minga.dispatch.planner import MAX_TASKS_IN_REPLY, Planner
from minga.dispatch.refusals import Rule
from minga.dispatch.task_store import report_row
from minga.protocol.names import TaskKey, parse_task_name
from minga.protocol.request import SchedulerRequest, Trickle
from minga.protocol.resources import Resource

MAX_STRAYS = 2000
_CPID = re.compile("[0-9a-f]{32}")
_AT_A_LIMIT = (Rule.DAILY_QUOTA, Rule.IN_PROGRESS, Rule.BLOCKED)


def is_recognised(request: SchedulerRequest, stored: StoredHost) -> bool:
    """A sequence number that has gone back means that the client's folder is a copy."""
    key = request.key.encode()
    return request.seqno >= stored.seqno and (
        compare_digest(key, stored.account_key.encode())
        or compare_digest(key, stored.weak_key.encode())
    )


class Visit:
    planner: Planner
    keys: KeyChain
    """Set by `start_planning`, once the host's tasks are known."""

    def __init__(
        self,
        request: SchedulerRequest,
        stored: StoredHost,
        enrolment: Enrolment | None,
        now: float,
        network: int | None,
    ) -> None:
        self.request = request
        self.stored = stored
        self.enrolment = enrolment
        self.now = now
        # A copy may be only an old request that arrived late, with nobody to read the reply.
        demands = {} if enrolment and enrolment.is_copy else request.demands
        self.host = stored.as_host(request.profile, request.availability, demands, now)
        self.host.sticky_files = request.sticky_files
        self.host.network = network
        self.acknowledged: list[str] = []
        self.aborts: dict[str, bool] = {}
        self.trickles: list[Trickle] = []
        self.running: list[Running] = []
        self.lost: list[Running] = []
        self.strays: dict[TaskKey, str] = {}
        """Tasks that the client holds, and that are not running on this host by the records."""
        self._checksum = profile_checksum(request.profile)
        self._reported: dict[int, int] = {}
        self._postponed: set[TaskKey] = set()
        self._asked_at = stored.asked_at

    @property
    def has_new_profile(self) -> bool:
        return self._checksum != self.stored.profile_checksum

    @property
    def takes_lost_tasks(self) -> bool:
        """A known host that is back without its id has attached again, or is its twin."""
        is_back = self.enrolment and self.stored.seqno != UNCONFIRMED
        return not (is_back or self.request.refuses_work or self.host.is_blocked)

    @property
    def has_older_cpid(self) -> bool:
        """Statistics sites add up a volunteer's projects once all have taken the oldest."""
        cpid, stored = self.request.volunteer_cpid, self.stored
        is_other = cpid != stored.volunteer_cpid and self.request.key == stored.account_key
        return is_other and bool(_CPID.fullmatch(cpid))

    def report_rows(self) -> list[tuple[object, ...]]:
        rows = []
        for report in self.request.reports:
            if key := parse_task_name(report.name):
                # Which of a job's two tasks counts depends on the other, so one goes in each call.
                if key.job_id in self._reported:
                    self._postponed.add(key)
                    continue
                self._reported[key.job_id] = key.attempt
                rows.append(report_row(key, self.host, report))
            self.acknowledged.append(report.name)
        return rows

    def compare_tasks(self, running: list[Running]) -> None:
        """Set the client's list of tasks against the server's."""
        held = {}
        for name in self.request.held:
            if key := parse_task_name(name):
                held[key] = name
            elif len(self.aborts) < MAX_STRAYS:
                self.aborts[name] = True
        for task in running:
            if self._reported.get(task.key.job_id) == task.key.attempt:
                continue
            self.running.append(task)
            if listed := held.pop(task.key, None):
                self._consider_abort(listed, task, TaskState.RUNNING)
            elif self.request.lists_every_task and task.key not in self._postponed:
                self.lost.append(task)
        del self.lost[MAX_TASKS_IN_REPLY:]
        self.strays = dict(list(held.items())[:MAX_STRAYS]) if held else held
        self.host.held_jobs = {key.job_id for key in (*self.strays, *self._postponed)}
        self.host.tasks = list(self.running)

    def take_strays(self, found: list[tuple[Running, TaskState]]) -> None:
        """Those that can still count weigh on the host as its own do. The rest are a waste."""
        unknown = dict(self.strays)
        for task, state in found:
            self.host.tasks.append(task)
            self._consider_abort(unknown.pop(task.key), task, state)
        self.aborts |= dict.fromkeys(unknown.values(), True)

    def _consider_abort(self, name: str, task: Running, state: TaskState) -> None:
        """A task that has started is left to finish for as long as it can earn credit."""
        if task.job_state in (JobState.CANCELLED, JobState.FAILED):
            self.aborts[name] = True
        elif task.job_state == JobState.DONE or state == TaskState.TIMED_OUT:
            self.aborts[name] = False

    def give_up(self, task: Running) -> None:
        self.running.remove(task)
        self.host.tasks.remove(task)
        self.host.held_jobs.add(task.key.job_id)

    def start_planning(self, board: Board, chance: Random) -> None:
        self.keys = keys = board.catalogue.keys
        held = self.request.code_sign_key
        if keys.retired and (step := keys.step_from(held)) and step.key != keys.current:
            # It takes one new key in each reply, and would refuse the files until it has the last.
            self.host.demands, self.lost = {}, []
        self.planner = Planner(self.host, board, self.now, chance)
        asked_at, interval = self.stored.asked_at, board.policy.limits.request_interval
        if asked_at and 0 <= self.now - asked_at < interval:
            self.planner.refuse_all(Rule.TOO_SOON, interval)
        elif self.host.demands:
            self._asked_at = self.now

    def idle_devices(self) -> dict[Resource, float]:
        """Those that this call has left without work, and that could take some."""
        idle = {}
        for resource, budget in self.planner.budgets.items():
            # At first contact a client names no idle devices, though it has no work yet.
            count = budget.free if self.enrolment else budget.idle
            refusal = self.planner.plan.refusals.get(resource)
            if count >= 0.5 and not (refusal and refusal.rule in _AT_A_LIMIT):
                idle[resource] = count
        return idle

    def host_row(self) -> tuple[object, ...]:
        request, availability = self.request, self.request.availability
        sent_at = [task.sent_at for task in self.running]
        if self.planner.plan.new:
            sent_at.append(self.now)
        return (
            self.stored.id,
            request.host_cpid,
            UNCONFIRMED if self.enrolment else request.seqno,
            self._checksum,
            availability.on_frac,
            availability.active_frac,
            availability.gpu_active_frac,
            availability.usable_disk,
            self._asked_at,
            min(sent_at, default=None),
            write_sent_today(self.host.sent_today, quota_day(self.stored.id, self.now)),
            self.host.network,
            self._refusal(),
        )

    def _refusal(self) -> str | None:
        """None if it did not ask."""
        plan = self.planner.plan
        if plan.new or plan.resent:
            return ""
        return bound.rule.name.lower() if (bound := plan.binding_refusal) else None
