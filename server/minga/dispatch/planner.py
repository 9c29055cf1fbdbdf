"""Decides which tasks a host gets. It does no I/O: it yields a `Want` when it needs more jobs."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple

from minga.apps.catalogue import Catalogue
from minga.credit.records import daily_quota
from minga.dispatch.host import Host, Running
from minga.dispatch.offers import Offer, offer_of, offers_for
from minga.dispatch.refusals import Refusal, Rule
from minga.dispatch.stock import Fit, QueuedJob, Stock, Want
from minga.jobs.lanes import Lane
from minga.protocol.resources import Resource
from minga.settings import Limits

MAX_TASKS_IN_REPLY = 256


class Placement(NamedTuple):
    lane: Lane
    job: QueuedJob
    attempt: int
    offer: Offer
    deadline_at: float


@dataclass(slots=True)
class Plan:
    new: list[Placement] = field(default_factory=list)
    resent: list[Placement] = field(default_factory=list)
    refusals: dict[Resource, Refusal] = field(default_factory=dict)
    """For each resource that was left short, the rule that came nearest to sending more."""


@dataclass(slots=True)
class _Budget:
    """What is left of the demand for one resource."""

    resource: Resource
    devices: int
    limit: int
    seconds: float
    idle_devices: float
    busy_for: float
    is_buffering: bool = True

    def is_open(self) -> bool:
        return self.idle_devices > 1e-6 or (self.is_buffering and self.seconds > 0)

    def wait_for(self, offer: Offer) -> float:
        return 0.0 if self.idle_devices >= offer.devices else self.busy_for

    def charge(self, offer: Offer, flops: float) -> None:
        device_seconds = flops * offer.wall_pace * offer.devices
        self.seconds -= device_seconds
        self.idle_devices -= offer.devices
        self.busy_for += device_seconds / self.devices

    def tasks_wanted(self, offer: Offer, flops: float) -> int:
        seconds = self.seconds / (flops * offer.wall_pace)
        return ceil(max(seconds, self.idle_devices) / offer.devices)


class Planner:
    """For one call of one host."""

    def __init__(self, host: Host, catalogue: Catalogue, limits: Limits, now: float) -> None:
        self.plan = Plan()
        self._host = host
        self._catalogue = catalogue
        self._limits = limits
        self._now = now
        self._disk = host.availability.usable_disk
        self._room = MAX_TASKS_IN_REPLY
        self._offers: dict[tuple[object, ...], list[Offer] | Refusal] = {}
        self._budgets: dict[Resource, _Budget] = {}
        # The request lists GPUs first. They are served first, as their work is the scarcer.
        for resource, demand in host.demands.items():
            if gpu := host.profile.gpu(resource):
                devices, limit = gpu.count, limits.gpu_in_progress
            else:
                devices, limit = host.profile.usable_cpus, limits.cpu_in_progress
            idle = min(demand.idle_devices, devices)
            self._budgets[resource] = _Budget(
                resource, devices, limit * devices, demand.seconds, idle, demand.busy_for
            )

    def resend(self, task: Running, lane: Lane, job: QueuedJob) -> bool:
        """Send a lost task again, if the host can still do it in time."""
        host, version = self._host, self._catalogue.versions[task.version_id]
        # The deadline moves so that half the time is left, but not for ever.
        deadline_at = max(task.deadline_at, self._now + job.deadline / 2)
        deadline_at = min(deadline_at, task.sent_at + 2 * job.deadline)
        app = self._catalogue.apps[lane.app_id]
        offer = offer_of(host, app, version, lane.needs.cpus, lane.needs.gpus)
        if (
            not isinstance(offer, Offer)
            or version.platform not in host.profile.platforms
            or job.memory > host.profile.usable_memory
            or job.disk > self._disk
            or self._now + job.flops * offer.hopeful_pace > deadline_at
        ):
            return False
        self._disk -= job.disk
        self._room -= 1
        if budget := self._budgets.get(version.resource):
            budget.charge(offer, job.flops)
        self.plan.resent.append(Placement(lane, job, task.key.attempt, offer, deadline_at))
        return True

    def refuse_as_too_soon(self) -> None:
        for resource in self._budgets:
            self._refuse(Refusal(Rule.TOO_SOON, resource, needs=self._limits.request_interval))
        self._budgets.clear()

    def fill(self, lanes: Sequence[Lane], stock: Stock) -> Generator[Want, None, None]:
        # Idle devices come first, so that a fast card's buffer does not take the last jobs.
        for is_buffering in (False, True):
            for budget in self._budgets.values():
                budget.is_buffering = is_buffering
                for lane in lanes:
                    if not self._takes_more(budget):
                        break
                    for offer in self._usable_offers(budget.resource, lane):
                        yield from self._fill_from(lane, offer, budget, stock)
        for budget in self._budgets.values():
            if not budget.is_open():
                self.plan.refusals.pop(budget.resource, None)
            elif not lanes:
                self._refuse(Refusal(Rule.NO_JOBS, budget.resource))

    def _takes_more(self, budget: _Budget) -> bool:
        if not budget.is_open() or self._room <= 0:
            return False
        if budget.limit and self._host.in_progress.get(budget.resource, 0) >= budget.limit:
            self._refuse(Refusal(Rule.IN_PROGRESS, budget.resource, has=budget.limit))
            return False
        return True

    def _lane_offers(self, resource: Resource, lane: Lane) -> list[Offer] | Refusal:
        key = (resource, lane.app_id, lane.needs.cpus, lane.needs.gpus)
        if (offers := self._offers.get(key)) is None:
            app = self._catalogue.apps[lane.app_id]
            offers = self._offers[key] = offers_for(self._host, app, resource, *key[2:])
        return offers

    def _usable_offers(self, resource: Resource, lane: Lane) -> Sequence[Offer]:
        offers = self._lane_offers(resource, lane)
        if isinstance(offers, Refusal):
            self._refuse(offers)
            return ()
        return offers

    def _fill_from(
        self, lane: Lane, offer: Offer, budget: _Budget, stock: Stock
    ) -> Generator[Want, None, None]:
        host = self._host
        while self._takes_more(budget):
            wait = budget.wait_for(offer)
            if refusal := self._judge(lane, offer, budget, wait):
                return self._refuse(refusal)
            memory = host.profile.usable_memory
            pace = offer.wall_pace if wait else offer.hopeful_pace
            fit = Fit(host.volunteer_id, host.held_jobs, memory, self._disk, wait, pace)
            if job := stock.take(lane, host.id, fit, alone=host.is_trusted):
                self._place(lane, job, offer, budget)
            elif lane.sole_holder == host.volunteer_id or stock.is_searched_out(lane, host.id):
                return self._refuse(Refusal(Rule.ALL_TAKEN, budget.resource, offer.run.app))
            else:
                yield Want(host.id, lane, self._tasks_wanted(lane), fit)
        return None

    def _judge(self, lane: Lane, offer: Offer, budget: _Budget, wait: float) -> Refusal | None:
        """Whether even the lane's easiest job is beyond the host."""
        host, needs, resource, app = self._host, lane.needs, budget.resource, offer.run.app
        if needs.memory > host.profile.usable_memory:
            return Refusal(Rule.MEMORY, resource, app, needs.memory, host.profile.usable_memory)
        if needs.disk > self._disk:
            return Refusal(Rule.DISK, resource, app, needs.disk, self._disk)
        if (
            finish := wait + needs.flops * (offer.wall_pace if wait else offer.hopeful_pace)
        ) > needs.deadline:
            return Refusal(Rule.DEADLINE, resource, app, finish, needs.deadline)
        if base := self._limits.daily_quota:
            standing = host.standings.get(offer.version_id)
            each = daily_quota(base, standing.quota_change if standing else 0)
            # A host that fails everything gets one task a day, however many devices it has.
            quota = each * budget.devices if each > 1 or base == 1 else 1
            if host.sent_today.get(offer.version_id, 0) >= quota:
                return Refusal(Rule.DAILY_QUOTA, resource, app, has=quota)
        return None

    def _tasks_wanted(self, lane: Lane) -> int:
        """A guess over all resources, so that one claim usually serves the whole call."""
        count = 0
        for resource, budget in self._budgets.items():
            if budget.is_open() and isinstance(offers := self._lane_offers(resource, lane), list):
                wanted = budget.tasks_wanted(offers[0], lane.needs.flops)
                if budget.limit:
                    wanted = min(wanted, budget.limit - self._host.in_progress.get(resource, 0))
                count += max(0, wanted)
        return max(1, min(count, self._room, int(self._disk / lane.needs.disk)))

    def _place(self, lane: Lane, job: QueuedJob, offer: Offer, budget: _Budget) -> None:
        host = self._host
        budget.charge(offer, job.flops)
        self._disk -= job.disk
        self._room -= 1
        host.in_progress[budget.resource] = host.in_progress.get(budget.resource, 0) + 1
        host.sent_today[offer.version_id] = host.sent_today.get(offer.version_id, 0) + 1
        deadline_at = self._now + job.deadline
        self.plan.new.append(Placement(lane, job, job.attempts - 1, offer, deadline_at))

    def _refuse(self, refusal: Refusal) -> None:
        nearest = self.plan.refusals.get(refusal.resource)
        if not nearest or refusal.rule > nearest.rule:
            self.plan.refusals[refusal.resource] = refusal
