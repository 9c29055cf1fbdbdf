"""Whether jobs of some size suit one host: its memory, its disk and its speed."""

from math import inf

from minga.dispatch.board import Board
from minga.dispatch.host import Host
from minga.dispatch.offers import Offer
from minga.dispatch.refusals import Refusal, Rule
from minga.dispatch.stock import Fit
from minga.jobs.lanes import Lane, Needs


class Sizing:
    """For one call. `wait` is the time until a new task would start."""

    def __init__(self, host: Host, board: Board, now: float) -> None:
        self.disk = host.availability.usable_disk
        """What the reply so far has left."""
        self._host = host
        self._horizons = board.horizons
        self._now = now

    def too_large(self, needs: Needs, offer: Offer, wait: float) -> Refusal | None:
        resource, name = offer.version.resource, offer.run.app
        if needs.memory > offer.memory:
            return Refusal(Rule.MEMORY, resource, name, needs.memory, offer.memory)
        if needs.disk > self.disk:
            return Refusal(Rule.DISK, resource, name, needs.disk, self.disk)
        if (finish := wait + needs.flops * _pace(offer, wait)) > needs.deadline:
            return Refusal(Rule.DEADLINE, resource, name, finish, needs.deadline)
        return None

    def unsuited(self, lane: Lane, offer: Offer, wait: float) -> Refusal | None:
        needs, resource = _easiest(lane, offer, wait), offer.version.resource
        if refusal := self.too_large(needs, offer, wait):
            return refusal
        horizon = self._horizons.of(lane, self._now)
        if horizon < inf and (turnaround := offer.turnaround(needs.flops, wait)) > horizon:
            return Refusal(Rule.WOULD_DELAY, resource, offer.run.app, turnaround, horizon)
        has_failed_lately = offer.standing.quota_change < 0 and not self._host.is_trusted
        if lane.terms.is_duplicate and has_failed_lately:
            return Refusal(Rule.RELIABLE_ONLY, resource, offer.run.app, 1)
        return None

    def fit(self, lane: Lane, offer: Offer, wait: float, *, shuns_like: bool) -> Fit:
        """Jobs are stored as declared, so the host's limits are scaled the other way."""
        host, scale = self._host, lane.scale
        pace = _pace(offer, wait) * _easiest(lane, offer, wait).flops / lane.declared.flops
        return Fit(
            host.held_jobs,
            offer.hardware,
            host.volunteer_id,
            None if host.is_trusted else host.network,
            shuns_like,
            offer.memory / scale.memory,
            self.disk / scale.disk,
            wait / scale.deadline,
            pace / scale.deadline,
            *offer.job_ids,
        )


def _easiest(lane: Lane, offer: Offer, wait: float) -> Needs:
    """No one volunteer's word may keep an idle device from work."""
    if lane.scale.is_doubtful and not wait:
        return lane.needs
    return lane.gpu_needs if offer.use.gpus else lane.cpu_needs


def _pace(offer: Offer, wait: float) -> float:
    """The one that deadlines are judged by."""
    if offer.run.non_cpu_intensive:
        return 0.0
    return offer.wall_pace if wait else offer.hopeful_pace
