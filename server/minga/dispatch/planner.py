"""Decides which tasks a host gets. It does no I/O: it yields when it needs something."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from math import ceil, inf
from random import Random
from typing import NamedTuple

from minga.apps.catalogue import App
from minga.apps.host_classes import host_class
from minga.credit.records import chance_of_trust
from minga.dispatch.board import Board, Kind
from minga.dispatch.eligibility import eligible_offers, may_still_run, score
from minga.dispatch.holdings import UNLIMITED, Budget, Holdings
from minga.dispatch.host import UNTRIED, Host, Running
from minga.dispatch.offers import ANY_JOB, Offer, Offers
from minga.dispatch.packing import Piece, first_to_pack
from minga.dispatch.refusals import Refusal, Rule
from minga.dispatch.shares import TURN, Shares
from minga.dispatch.sizing import Sizing
from minga.dispatch.stock import QueuedJob, Source, Want
from minga.jobs.lanes import Lane, Needs, Terms
from minga.protocol.resources import Resource
from minga.units import DAY

MAX_TASKS_IN_REPLY = 256
URGENT_WITHIN = DAY

Steps = Generator[Want | None]
"""None asks for `Source.spare` to be worked out."""


class Placement(NamedTuple):
    lane: Lane
    job: QueuedJob
    attempt: int
    offer: Offer
    deadline_at: float
    needs: Needs
    """As learned."""
    turnaround: float = 0
    is_urgent: bool = False
    host_class: str | None = None
    is_alone: bool = False
    """By adaptive replication."""

    @property
    def memory_bound(self) -> float:
        return self.offer.use.memory or self.needs.memory

    @property
    def disk_bound(self) -> float:
        return self.job.disk * self.lane.scale.disk_limit


@dataclass(slots=True)
class Plan:
    new: list[Placement] = field(default_factory=list)
    resent: list[Placement] = field(default_factory=list)
    refusals: dict[Resource, Refusal] = field(default_factory=dict)
    """For each resource that was left short, the reason that bound."""

    @property
    def binding_refusal(self) -> Refusal | None:
        return max(self.refusals.values(), key=lambda refusal: refusal.rule, default=None)


@dataclass(slots=True)
class _Choice:
    app: App
    terms: Terms
    kind: Kind
    offers: list[Offer]
    score: float
    taken: int = 0


class _Pick(NamedTuple):
    choice: _Choice
    lane: Lane
    offer: Offer


def retry_deadline(deadline: float, factor: float, wait: float, duration: float) -> float:
    """A retry on a reliable host is due sooner, if the host can manage that."""
    reduced = deadline * factor
    if reduced < 2 * duration < min(deadline, 2 * reduced):
        reduced = 2 * duration
    return reduced if wait + duration <= reduced else deadline


class Planner:
    """For one call of one host: resends come first, then idle devices, then buffers."""

    def __init__(self, host: Host, board: Board, now: float, chance: Random) -> None:
        self.plan = Plan()
        self._host = host
        self._board = board
        self._now = now
        self._chance = chance
        self._sizing = Sizing(host, board, now)
        self._room = MAX_TASKS_IN_REPLY
        self._offers = Offers(host, board.catalogue, board.policy, chance)
        self._choices: dict[Resource, list[_Choice]] = {}
        self._spent: set[tuple[int, int]] = set()
        """The lanes that have nothing more for a version."""
        self._holdings = Holdings(host, board.catalogue, board.policy.limits)
        self.budgets = self._holdings.budgets()
        if host.is_blocked:
            self.refuse_all(Rule.BLOCKED)

    def refuse_all(self, rule: Rule, needs: float = 0) -> None:
        self._room = 0
        for resource in self.budgets:
            self._refuse(resource, Refusal(rule, resource, needs=needs))

    def resend(self, task: Running, lane: Lane, job: QueuedJob) -> bool:
        """Send a lost task again, if the host can still do it in time."""
        catalogue = self._board.catalogue
        version = catalogue.versions[task.version_id]
        app = catalogue.apps[version.app_id]
        # The deadline moves so that half the time is left, but not for ever.
        needs = lane.scale.apply(job.needs, on_gpu=version.resource is not Resource.CPU)
        deadline_at = max(task.deadline_at, self._now + needs.deadline / 2)
        deadline_at = min(deadline_at, task.sent_at + 2 * needs.deadline)
        offer = self._offers.of(app, version, lane.terms)
        if (
            not isinstance(offer, Offer)
            or not may_still_run(self._host, offer, lane.terms)
            or self._sizing.too_large(
                needs._replace(deadline=deadline_at - self._now), offer, wait=0
            )
        ):
            return False
        self._sizing.disk -= needs.disk
        self._room -= 1
        if budget := self.budgets.get(version.resource):
            # The records count this task already, and the client does not.
            budget.seconds -= offer.devices * needs.flops * offer.wall_pace
            budget.idle -= offer.devices
            budget.has_had_work = True
        self.plan.resent.append(Placement(lane, job, task.key.attempt, offer, deadline_at, needs))
        return True

    def broadcast_offer(self, lane: Lane, job: QueuedJob) -> Offer | None:
        """How the host would run that job, whichever resource it is asking work for."""
        app = self._board.catalogue.apps[lane.share.app_id]
        if self._room <= 0 or not self.budgets:
            return None
        for resource in (Resource.CPU, *(gpu.resource for gpu in self._host.profile.gpus)):
            offers = eligible_offers(self._host, self._offers, app, lane.terms, resource)
            budget = self.budgets.get(resource)
            for offer in () if isinstance(offers, Refusal) else offers:
                wait = budget.wait_for(offer.devices) if budget else 0
                is_for_it = offer.takes_batch(lane.share.batch_id) and offer.job_ids == ANY_JOB
                if is_for_it and not self._judge(job.needs, offer, wait):
                    return offer
        return None

    def fill_idle(self, source: Source) -> Steps:
        """GPUs come first, so that the cores which their tasks need are not given away."""
        for budget in self.budgets.values():
            yield from self._fill(budget, self._choices_for(budget.resource), source, False)
        if self.budgets and (light := self._light_choices()):
            # The limit of one task for each such app closes this budget.
            endless = Budget(Resource.CPU, 1, seconds=0, idle=UNLIMITED, free=UNLIMITED, busy_for=0)
            yield from self._fill(endless, light, source, False)

    def fill_buffers(self, source: Source) -> Steps:
        for resource, budget in self.budgets.items():
            yield from self._fill(budget, self._choices_for(resource), source, True)
            is_reply_full = self._room <= 0 and (self.plan.new or self.plan.resent)
            if (budget.wants_buffer or budget.idle_room) and not is_reply_full:
                self._refuse(resource, Refusal(Rule.NO_JOBS, resource))
            else:
                self.plan.refusals.pop(resource, None)

    def _choices_for(self, resource: Resource) -> list[_Choice]:
        if (choices := self._choices.get(resource)) is None:
            choices = self._choices[resource] = self._find_choices(resource, is_light=False)
        return choices

    def _light_choices(self) -> list[_Choice]:
        return self._find_choices(Resource.CPU, is_light=True) if self._board.has_light_apps else []

    def _find_choices(self, resource: Resource, *, is_light: bool) -> list[_Choice]:
        host, weights, choices = self._host, self._board.policy.scores, []
        for app, terms, sole_holder, kinds in self._board.families_for(host):
            if app.manifest.non_cpu_intensive is not is_light:
                continue
            offers = eligible_offers(host, self._offers, app, terms, resource)
            if isinstance(offers, Refusal):
                self._refuse(resource, offers)
            elif sole_holder == host.volunteer_id:
                self._refuse(resource, Refusal(Rule.OWN_JOBS, resource, app.manifest.name))
            else:
                points = score(host, app, terms, offers[0], weights)
                bonus = weights.scarce_gpu_only if terms.gpus else 0
                memory = max([offer.memory for offer in offers])
                # If none has the memory, the smallest stays, to be refused with its figures.
                fitting = [kind for kind in kinds.values() if kind.needs.memory <= memory]
                for kind in fitting or [min(kinds.values(), key=lambda kind: kind.needs.memory)]:
                    choices.append(
                        _Choice(app, terms, kind, offers, points + bonus * kind.is_scarce)
                    )
        return choices

    def _fill(
        self, budget: Budget, choices: list[_Choice], source: Source, is_buffering: bool
    ) -> Steps:
        host, resource = self._host, budget.resource
        is_packing = not is_buffering and resource is Resource.CPU and _differ_in_width(choices)
        pick, turn = None, 0
        while self._room > 0 and (budget.wants_buffer if is_buffering else budget.idle_room):
            if not (pick and turn and self._is_open(pick, budget, is_buffering)):
                picks = self._picks(choices, budget, is_buffering)
                shares = self._board.shares
                pick = (
                    _best_packing(list(picks), budget, shares) if is_packing else next(picks, None)
                )
                turn = 1 if is_packing else TURN
            if not pick:
                return
            choice, lane, offer = pick
            is_rationed = is_buffering and choice.kind.is_scarce and not budget.is_starving
            if is_rationed and source.spare is None:
                yield None
            wait = budget.wait_for(offer.devices)
            # A card's driver is the likeliest thing to be wrong in the same way twice.
            shuns_like = (
                resource is not Resource.CPU
                and lane.quorum > 1
                and not (
                    host.is_trusted
                    or lane.terms.is_committed
                    or source.is_searched_out(lane, (host.id, offer.version.id, True))
                )
            )
            fit = self._sizing.fit(lane, offer, wait, shuns_like=shuns_like)
            asker = host.id, offer.version.id, shuns_like
            if is_rationed and not source.can_spare(lane):
                rule = Rule.KEPT_FOR_IDLE
            elif job := source.take(lane, host.id, fit, self._alone_from(lane, offer)):
                flops = self.place(lane, job, offer).needs.flops
                source.charge(lane, resource, flops * offer.pace * offer.devices)
                choice.taken += 1
                turn -= 1
                continue
            elif source.is_searched_out(lane, asker):
                rule = Rule.SAME_NETWORK if host.network == lane.sole_network else Rule.NONE_LEFT
            else:
                yield Want(asker, lane, self._tasks_wanted(choice, lane), fit)
                continue
            self._refuse(resource, Refusal(rule, resource, choice.app.manifest.name))
            self._spent.add((lane.id, offer.version.id))
            pick = None

    def _alone_from(self, lane: Lane, offer: Offer) -> float:
        """A task needs no twin if its job still needs this many copies."""
        if self._host.is_trusted:
            return 1
        if offer.app.manifest.adaptive_replication:
            streak = self._host.standings.get(offer.version.id, UNTRIED).valid_streak
            if self._chance.random() < chance_of_trust(streak):
                return lane.quorum
        return inf

    def _picks(self, choices: list[_Choice], budget: Budget, is_buffering: bool) -> Iterator[_Pick]:
        """The best that each choice has to give, the best choice first."""
        resource = budget.resource
        if len(choices) > 1:
            choices.sort(key=lambda choice: (-choice.score, choice.kind.rank(resource)))
        for choice in choices:
            for offer in choice.offers:
                if lane := self._lane_for(choice, offer, budget, is_buffering):
                    yield _Pick(choice, lane, offer)
                    break

    def _lane_for(
        self, choice: _Choice, offer: Offer, budget: Budget, is_buffering: bool
    ) -> Lane | None:
        if not is_buffering and offer.devices > budget.idle_room:
            return None
        wait, spent, version_id = budget.wait_for(offer.devices), self._spent, offer.version.id
        if refusal := self._judge(choice.kind.needs, offer, wait):
            self._refuse(budget.resource, refusal)
            return None

        def is_usable(lane: Lane) -> bool:
            if (lane.id, version_id) in spent or not offer.takes_batch(lane.share.batch_id):
                return False
            if refusal := self._unsuited(lane, offer, wait, is_buffering):
                self._refuse(budget.resource, refusal)
            return not refusal

        if not (lane := choice.kind.next_lane(budget.resource, is_usable)):
            none_left = Refusal(Rule.NONE_LEFT, budget.resource, choice.app.manifest.name)
            self._refuse(budget.resource, none_left)
        return lane

    def _is_open(self, pick: _Pick, budget: Budget, is_buffering: bool) -> bool:
        _, lane, offer = pick
        return (
            (is_buffering or offer.devices <= budget.idle_room)
            and not self._unsuited(lane, offer, budget.wait_for(offer.devices), is_buffering)
            and not isinstance(self._holdings.room_for(offer), Refusal)
        )

    def _unsuited(
        self, lane: Lane, offer: Offer, wait: float, is_buffering: bool
    ) -> Refusal | None:
        if is_buffering and offer.use.gpus and self._has_had_its_trial(lane, offer):
            return Refusal(Rule.ON_TRIAL, offer.version.resource, offer.run.app)
        return self._sizing.unsuited(lane, offer, wait)

    def _has_had_its_trial(self, lane: Lane, offer: Offer) -> bool:
        """While other work waits, GPUs do not stock up on what may turn out to be CPU-bound."""
        board = self._board
        return (
            board.horizons.batches > 1
            and board.trial_tasks_wanted(lane, on_gpu=True) == 0
            and not self.budgets[offer.version.resource].is_starving
        )

    def _judge(self, needs: Needs, offer: Offer, wait: float) -> Refusal | None:
        if refusal := self._sizing.too_large(needs, offer, wait):
            return refusal
        room = self._holdings.room_for(offer)
        return room if isinstance(room, Refusal) else None

    def _tasks_wanted(self, choice: _Choice, lane: Lane) -> int:
        """A guess over all resources, so that one claim usually serves the whole call."""
        count = 0
        for resource, budget in self.budgets.items():
            offers = self._offers.ranked(choice.app, resource, choice.terms)
            if isinstance(offers, list):
                room = self._holdings.room_for(offers[0])
                if isinstance(room, int):
                    count += max(0, min(room, budget.tasks_wanted(offers[0], lane.needs.flops)))
        most = self._room if len(self._board.lanes) == 1 else TURN
        return max(1, min(count, most, int(self._sizing.disk / lane.needs.disk)))

    def place(self, lane: Lane, job: QueuedJob, offer: Offer) -> Placement:
        host, app, version = self._host, offer.app, offer.version
        needs = lane.scale.apply(job.needs, on_gpu=offer.use.gpus > 0)
        manifest, duration, deadline = app.manifest, needs.flops * offer.wall_pace, needs.deadline
        wait = 0.0
        if not manifest.non_cpu_intensive and (budget := self.budgets.get(version.resource)):
            wait = budget.wait_for(offer.devices)
            if lane.terms.needs_reliable:
                deadline = retry_deadline(deadline, manifest.retry_deadline_factor, wait, duration)
            if offer.use.gpus and (cores := self.budgets.get(Resource.CPU)):
                cores.charge(offer.use.cpus, duration, starts_now=budget.idle_room > 0)
            budget.charge(offer.devices, duration)
            budget.has_had_work = True
        self._holdings.count(app, version.resource)
        self._sizing.disk -= needs.disk
        self._room -= 1
        host.sent_today[version.id] = host.sent_today.get(version.id, 0) + 1

        level = manifest.homogeneous_redundancy
        own_class = None if level == "off" else host_class(host.profile, level)
        if (own_class or manifest.homogeneous_version) and not lane.terms.is_committed:
            job.narrowed_to = lane.narrowing._replace(
                committed_version=version.id if manifest.homogeneous_version else None,
                host_class=own_class,
            )
        is_alone, due_at = job.used > 1 and not host.is_trusted, self._now + deadline
        # A client may otherwise sit on a finished task for an hour.
        is_urgent = self._board.horizons.of(lane, self._now) < URGENT_WITHIN or bool(
            self._board.trial_tasks_wanted(lane, on_gpu=offer.use.gpus > 0)
        )
        placement = Placement(
            *(lane, job, job.attempts - 1, offer, due_at, needs, wait + duration, is_urgent),
            *(own_class, is_alone),
        )
        self.plan.new.append(placement)
        return placement

    def _refuse(self, resource: Resource, refusal: Refusal) -> None:
        nearest = self.plan.refusals.get(resource)
        if not nearest or refusal.rule > nearest.rule:
            self.plan.refusals[resource] = refusal


def _differ_in_width(choices: list[_Choice]) -> bool:
    return len(choices) > 1 and len({o.devices for choice in choices for o in choice.offers}) > 1


def _best_packing(picks: list[_Pick], budget: Budget, shares: Shares) -> _Pick | None:
    """A batch whose tasks never pack well still gets its share, once it is far enough behind."""
    if not picks:
        return None
    pieces = [
        Piece(
            cores=ceil(offer.devices),
            available=max(1, choice.kind.jobs - choice.taken)
            if choice.kind.is_scarce
            else UNLIMITED,
            priority=choice.terms.priority or 0,
        )
        for choice, _, offer in picks
    ]
    first, packed = picks[0], picks[first_to_pack(pieces, int(budget.idle_room))]
    batches = packed.lane.share.batch_id, first.lane.share.batch_id
    return first if shares.is_far_ahead(*batches, Resource.CPU) else packed
