"""A project in memory. It stands in for the database alone: every decision is the real rules'."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from itertools import islice
from math import inf
from random import Random

from minga.apps.catalogue import App, Catalogue, Version
from minga.apps.manifest import Manifest, VersionKind
from minga.apps.plan_classes.store import find_plan_class
from minga.credit.records import TrackRecord
from minga.db.states import BLAMED, JobState, TaskState
from minga.dispatch.board import PLENTY, Board
from minga.dispatch.fleet import SAMPLE_SIZE, SEEN_WITHIN, describe
from minga.dispatch.group import IDLE_SAMPLE
from minga.dispatch.horizons import Devices, quickest
from minga.dispatch.host import Host, Running, Standing
from minga.dispatch.host_store import IDLE_EXPECTED_FOR
from minga.dispatch.paper import spare_copies
from minga.dispatch.planner import Placement, Planner
from minga.dispatch.policy import Policy
from minga.dispatch.replies import call_back_after
from minga.dispatch.shares import Shares
from minga.dispatch.stock import Asker, Fit, QueuedJob, take_copy
from minga.insight.estimates import Evidence
from minga.insight.outcomes import Outcome
from minga.insight.turnaround import delay_of, is_late
from minga.jobs.forecast import forecast, window
from minga.jobs.lanes import AS_DECLARED, NO_TERMS, Lane, Needs, Share, Terms
from minga.jobs.views import Forecast, JobCounts
from minga.protocol.names import TaskKey
from minga.protocol.request import Availability, Demand
from minga.protocol.request_parser import parse_request
from minga.protocol.resources import Resource
from minga.results import lifecycle
from minga.settings import Limits
from minga.simulation.fleet import Answer, Computer, Work
from minga.simulation.messages import Machine, lines, write_request
from minga.units import DAY, HOUR, MINUTE, TB

_VERSION = 1
_RELOAD_AFTER = 30


@dataclass(slots=True)
class _Job:
    flops: float
    queued: QueuedJob
    rules: lifecycle.Job
    narrowing: Terms | None = NO_TERMS
    """None while it is not queued."""
    tasks: list[lifecycle.Task] = field(default_factory=list)
    sent: list[tuple[Placement, float]] = field(default_factory=list)
    times: dict[int, tuple[float, float]] = field(default_factory=dict)
    """Elapsed and turnaround, by attempt."""


class _Queue:
    """The planner's source of jobs. Started ones come first in each lane."""

    def __init__(self) -> None:
        self.spare: dict[int, float] | None = None
        self.lanes: defaultdict[Terms, list[QueuedJob]] = defaultdict(list)

    def take(self, lane: Lane, host_id: int, fit: Fit, alone_from: float) -> QueuedJob | None:
        job = take_copy(self.lanes[lane.narrowing], fit, alone_from)
        if job and self.spare and lane.id in self.spare:
            self.spare[lane.id] -= job.used
        return job

    def is_searched_out(self, lane: Lane, asker: Asker) -> bool:
        return True

    def can_spare(self, lane: Lane) -> bool:
        return not self.spare or self.spare.get(lane.id, 1) >= 1

    def charge(self, lane: Lane, resource: Resource, device_seconds: float) -> None:
        pass


class VirtualProject:
    """One app with a CPU version, and one batch at a time."""

    def __init__(self, manifest: Manifest, limits: Limits, seed: int) -> None:
        self.quorum, self.open_jobs = manifest.quorum, 0
        self._app, self._chance = App(1, manifest), Random(seed)
        machine = Machine()
        details = machine.platform, find_plan_class("", {}), Resource.CPU, VersionKind.LAUNCHED
        self._app.add(version := Version(_VERSION, 1, 100, *details, "", []))
        self._catalogue = Catalogue({1: self._app}, {_VERSION: version})
        self._policy, self._shares = Policy(limits), Shares()
        request = write_request(lines(authenticator="0"), "0", machine, {}, [], [])
        self._profile = parse_request(request).profile
        self._declared = Needs._make(getattr(manifest.job, need) for need in Needs._fields)
        self._terms = Terms(hurry=manifest.job.hurry, exact=manifest.job.exact)
        self._hosts: dict[int, Host] = {}
        self._seen_at: dict[int, float] = {}
        self._idle: dict[int, tuple[float, float]] = {}
        self._records: defaultdict[int, TrackRecord] = defaultdict(TrackRecord)
        self._jobs: list[_Job] = []
        self._started: dict[int, _Job] = {}
        """Those that are open."""
        self._deadlines: list[tuple[float, int, int]] = []
        self._queue, self._evidence, self._scale = _Queue(), Evidence(), AS_DECLARED
        self._begun_at, self._loaded_at = 0.0, -inf
        self._ended_at: list[float] = []
        self._to_no_jobs: Answer | None = None
        """Most calls find nothing waiting, and all of those get the same."""
        self._board = self._load(0)

    def submit(self, sizes: list[float], now: float) -> None:
        for flops in sizes:
            queued = QueuedJob(len(self._jobs), "", "", [], *self._declared, 0, self.quorum, 0, [])
            self._jobs.append(_Job(flops, queued, lifecycle.Job(JobState.OPEN, self.quorum)))
            self._queue.lanes[NO_TERMS].append(queued)
        self.open_jobs, self._begun_at, self._ended_at = len(sizes), now, []
        self._evidence, self._board = Evidence(), self._load(now)

    def _lane(self, number: int, narrowing: Terms) -> Lane:
        return Lane(
            *(number, 0, Share(1, 1, 1, 1, 1, 1), [], [], self.quorum, self._declared),
            terms=narrowing.over(self._terms).for_hosts(),
            scale=self._scale.under(self._terms),
            narrowing=narrowing,
            begun_at=self._begun_at,
            open_jobs=self.open_jobs,
        )

    def _load(self, now: float) -> Board:
        lanes = []
        for number, (narrowing, jobs) in enumerate(self._queue.lanes.items()):
            if jobs:
                lanes.append(lane := self._lane(number, narrowing))
                lane.jobs, lane.copies = len(jobs), sum(job.copies for job in jobs)
                lane.fresh = sum(not job.attempts for job in jobs)
                lane.is_plentiful = lane.jobs >= PLENTY
        self._loaded_at, self._queue.spare = now, None
        return Board(self._catalogue, self._policy, self._shares, lanes)

    def _host(self, computer: Computer, now: float) -> Host:
        if not (host := self._hosts.get(computer.id)):
            cores = computer.cores
            profile = replace(self._profile, cpus=cores, usable_cpus=cores)
            profile.cpu_flops = computer.benchmark
            time = Availability(computer.on_frac, 1, 1, 1000 * TB)
            host = self._hosts[computer.id] = Host(computer.id, computer.id, profile, time, {})
        if now // DAY != self._seen_at.get(host.id, 0) // DAY:
            host.sent_today = {}
        self._seen_at[host.id] = now
        return host

    def is_unwanted(self, task: Work) -> bool:
        job = self._jobs[task.job]
        is_overdue = job.tasks[task.attempt].state == TaskState.TIMED_OUT
        return job.rules.state != JobState.OPEN or is_overdue

    def call(self, computer: Computer, reports: list[Work], wants: bool, now: float) -> Answer:
        host = self._host(computer, now)
        for report in reports:
            self._take_report(host, report, now)
        if not wants:
            return Answer([])
        if now >= self._loaded_at + _RELOAD_AFTER:
            self._board = self._load(now)
        self._idle.pop(host.id, None)
        if not self._board.lanes and self._to_no_jobs:
            self._idle[host.id] = now, computer.idle_cores
            return self._to_no_jobs
        demand = Demand(computer.shortfall, computer.idle_cores, computer.buffered)
        host.demands = {Resource.CPU: demand}
        host.held_jobs = {task.job for task in computer.tasks}
        planner, queue = Planner(host, self._board, now, self._chance), self._queue
        for steps in (planner.fill_idle(queue), planner.fill_buffers(queue)):
            for _ in steps:
                queue.spare = self._spare(now)
        tasks = [self._send(host, placement, now) for placement in planner.plan.new]
        if (idle := planner.budgets[Resource.CPU].idle) > 0:
            self._idle[host.id] = now, idle
        is_short = not tasks or idle > 0
        answer = Answer(tasks, call_back_after(planner.plan, is_short=is_short, is_trusted=False))
        if not self._board.lanes:
            self._to_no_jobs = answer
        return answer

    def _spare(self, now: float) -> dict[int, float]:
        since = now - IDLE_EXPECTED_FOR.total_seconds()
        while self._idle and self._idle[oldest := next(iter(self._idle))][0] <= since:
            del self._idle[oldest]
        sample = [
            (replace(self._hosts[host_id], sent_today={}), {Resource.CPU: cores})
            for host_id, (_, cores) in islice(reversed(self._idle.items()), IDLE_SAMPLE)
        ]
        return spare_copies(sample, len(self._idle), self._board, {}, now)

    def _send(self, host: Host, placement: Placement, now: float) -> Work:
        job, attempt = self._jobs[placement.job.id], placement.attempt
        self._started[job.queued.id] = job
        job.narrowing = job.narrowing if job.queued.copies else None
        job.sent.append((placement, now))
        job.tasks.append(task := lifecycle.Task(attempt, host.id, False, TaskState.RUNNING))
        task.is_alone = placement.is_alone
        key, seconds = TaskKey(job.queued.id, attempt), placement.needs.flops * placement.offer.pace
        due_at = placement.deadline_at
        host.tasks.append(Running(key, _VERSION, now, due_at, 1, 0, seconds, JobState.OPEN))
        heappush(self._deadlines, (due_at, *key))
        return Work(*key, job.flops, placement.is_urgent)

    def _take_report(self, host: Host, report: Work, now: float) -> None:
        job, key = self._jobs[report.job], (report.job, report.attempt)
        host.tasks = [task for task in host.tasks if task.key != key]
        task = job.tasks[report.attempt]
        job.times[report.attempt] = report.spent, now - job.sent[report.attempt][1]
        if report.was_dropped:
            task.state = TaskState.ABORTED
        elif report.has_failed:
            task.state = TaskState.ERROR
            self._tally(job, task, task.state)
        else:
            task.state, task.answer = TaskState.RETURNED, "right"
        self._review(job, now)

    def _review(self, job: _Job, now: float) -> None:
        decision, queued = lifecycle.advance(job.rules, job.tasks), job.queued
        for attempt, state in decision.verdicts.items():
            task = job.tasks[attempt]
            self._tally(job, task, state, was_checked=decision.was_checked(task))
        if decision.state != job.rules.state:
            job.rules.state, job.rules.accepted_attempt = decision.state, decision.accepted_attempt
            self.open_jobs -= 1
            self._ended_at.append(now)
            del self._started[queued.id]
        narrowing = Terms(is_duplicate=decision.is_duplicate) if decision.copies else None
        if job.narrowing is not None and narrowing != job.narrowing:
            jobs = self._queue.lanes[job.narrowing]
            del jobs[next(index for index, each in enumerate(jobs) if each is queued)]
        if narrowing is not None and narrowing != job.narrowing:
            jobs = self._queue.lanes[narrowing]
            self._loaded_at = self._loaded_at if jobs else -inf
            jobs.insert(0, queued)
        job.narrowing, queued.copies, queued.barred = narrowing, decision.copies, decision.barred

    def _tally(
        self, job: _Job, task: lifecycle.Task, state: TaskState, *, was_checked: bool = True
    ) -> None:
        """Give the task its last state, and count it in its host's record."""
        host, quota = self._hosts[task.volunteer_id], self._policy.limits.daily_quota
        record, (placement, _) = self._records[host.id], job.sent[task.attempt]
        seconds, turnaround = job.times.get(task.attempt, (0, None))
        record.note_delay(delay_of(task.state, placement.turnaround, turnaround))
        task.state = state
        if state == TaskState.VALID:
            who, offer = (host.id, host.id, _VERSION, False), placement.offer
            speeds = offer.use.flops, offer.core_flops
            self._evidence.add(Outcome(state, self._declared, *who, seconds, *speeds))
            size = self._evidence.size(on_gpu=False) or 1
            record.note_pace(seconds, self._declared.flops * size)
            record.note_valid(quota, was_checked=was_checked)
        elif state in BLAMED:
            record.note_failure(quota)
        counts = record.quota_change, record.valid_streak, record.start_failures
        host.standings[_VERSION] = Standing(*record.pace, *counts, record.delay.mean)

    def run_duties(self, now: float) -> None:
        while self._deadlines and self._deadlines[0][0] < now:
            _, *key = heappop(self._deadlines)
            job = self._jobs[key[0]]
            if (task := job.tasks[key[1]]).state == TaskState.RUNNING:
                task.state, host = TaskState.TIMED_OUT, self._hosts[task.volunteer_id]
                host.tasks = [each for each in host.tasks if [*each.key] != key]
                self._tally(job, task, task.state)
                self._review(job, now)
        if not now % (5 * MINUTE if self.open_jobs else HOUR):
            self._survey(now)
        if self.open_jobs:
            growth = self._app.manifest.max_growth
            self._scale = self._evidence.scale(self._scale, self._declared, growth)
        if self.open_jobs and self.open_jobs == len(self._started):
            self._hurry(now)

    def _survey(self, now: float) -> None:
        since = now - SEEN_WITHIN.total_seconds()
        seen = [self._hosts[host_id] for host_id, at in self._seen_at.items() if at > since]
        sample = self._chance.sample(seen, min(len(seen), SAMPLE_SIZE))
        for host in sample:
            host.ask_for_everything()
        fleet = describe(sample, len(seen) / max(1, len(sample)), self._app, self._board)
        self._app.fleet = list(map(list, fleet))

    def _hurry(self, now: float) -> None:
        quick = quickest(map(Devices._make, self._app.fleet), self._lane(0, NO_TERMS))
        for job in list(self._started.values()):
            late = [
                task
                for task, (placement, sent_at) in zip(job.tasks, job.sent, strict=True)
                if task.state == TaskState.RUNNING and not task.is_late
                if is_late(now - sent_at, placement.turnaround, quick)
            ]
            for task in late:
                task.is_late = True
            if late:
                self._review(job, now)

    def forecast(self, now: float) -> Forecast | None:
        states = ([task.state for task in job.tasks] for job in self._started.values())
        running = sum(TaskState.RUNNING in each for each in states)
        counts = JobCounts(waiting=self.open_jobs - running, running=running)
        recent = window(len(self._ended_at))
        since = [self._begun_at, *self._ended_at][-1 - recent]
        oldest = next((job.sent[0][1] for job in self._started.values()), now)
        return forecast(counts, recent, now - since, now - oldest)
