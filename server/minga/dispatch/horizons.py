"""How soon the fleet could finish each batch. A host that would take longer only delays it."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import ceil, inf, log2
from typing import NamedTuple

from minga.apps.catalogue import Catalogue
from minga.insight.turnaround import cautious_turnaround
from minga.jobs.lanes import Lane, Needs, Terms
from minga.units import MINUTE

MIN_HOSTS = 5
LEAST_SHARE = 0.05
"""Of the sample, which stays within any horizon. As many are not believed to outdo the rest."""
ROOM = 1.5
"""The fleet must have room for this many times the work."""
PATIENCE = 0.25
"""A horizon widens by this share of its batch's age, so that no job waits for ever."""
SHORTEST = 15 * MINUTE


class Devices(NamedTuple):
    """One resource of one host in the sample, for one app."""

    slots: float
    """How many tasks it runs at once, times the hosts that it stands for."""
    is_gpu: float
    wall_pace: float
    wait: float
    share_of_time: float
    delay: float
    memory: float
    disk: float

    def can_run(self, needs: Needs) -> bool:
        is_in_time = needs.flops * self.wall_pace <= needs.deadline
        return is_in_time and needs.memory <= self.memory and needs.disk <= self.disk


def soonest(fleet: Iterable[Devices], lane: Lane, tasks: float) -> float:
    """The time in which that many tasks like the lane's could be back."""
    able = []
    for devices in fleet:
        needs = lane.gpu_needs if devices.is_gpu else lane.cpu_needs
        if devices.can_run(needs) and not (devices.is_gpu and lane.terms.is_cpu_bound):
            each = needs.flops * devices.wall_pace
            first = cautious_turnaround(devices.wait + each, devices.share_of_time, devices.delay)
            able.append((first, each, devices.slots))
    if len(able) < MIN_HOSTS:
        return inf
    able.sort()
    rates = sorted(slots / each for _, each, slots in able)
    most = rates[-1 - min(len(rates) // 2, max(3, int(LEAST_SHARE * len(rates))))]
    # From its first task on, a host returns `slots / each` a second.
    returned = rate = moment = 0.0
    for count, (first, each, slots) in enumerate(able):
        so_far = returned + rate * (first - moment)
        if so_far >= tasks and count >= max(MIN_HOSTS, LEAST_SHARE * len(able)):
            break
        believed = min(slots / each, most)
        returned, rate, moment = so_far + believed * each, rate + believed, first
    return moment + max(0, tasks - returned) / rate


def quickest(fleet: Iterable[Devices], lane: Lane) -> float:
    """How long a duplicate would take. Infinite if the lane's tasks are to get none."""
    return soonest(fleet, lane, 1) if can_be_hurried(lane.terms) else inf


def can_be_hurried(terms: Terms) -> bool:
    """The sample does not say which hosts meet other terms."""
    placed = terms.host, terms.volunteer, terms.team, terms.resource, terms.version, terms.cpus
    narrowed = terms.is_committed or terms.needs_reliable or terms.gpus is not None
    return not (terms.hurry is False or any(placed) or narrowed)


class Horizons:
    """Worked out when first asked for, from the lanes that waited when the board was loaded."""

    def __init__(self, catalogue: Catalogue, lanes: Sequence[Lane]) -> None:
        self._catalogue = catalogue
        self._work: dict[int, dict[int, float]] = {}
        """The FLOPs that wait, by batch and lane."""
        self._known: dict[int, float] = {}
        self._by_size: dict[object, float] = {}
        self._totals: list[float] = []
        self._sums: list[float] = []
        self.replace([], lanes)

    def replace(self, old: Iterable[Lane], lanes: Iterable[Lane]) -> None:
        self._totals = []
        for lane in old:
            self._work[lane.share.batch_id].pop(lane.id, None)
        for lane in lanes:
            copies = lane.open_jobs * lane.quorum if lane.is_plentiful else lane.copies
            self._work.setdefault(lane.share.batch_id, {})[lane.id] = copies * lane.cpu_needs.flops
            self._known.pop(lane.id, None)

    @property
    def batches(self) -> int:
        return len(self._work)

    def of(self, lane: Lane, now: float) -> float:
        if (horizon := self._known.get(lane.id)) is None:
            horizon = self._known[lane.id] = self._work_out(lane)
        return horizon + PATIENCE * max(0, now - lane.begun_at)

    def _work_out(self, lane: Lane) -> float:
        fleet = self._catalogue.apps[lane.share.app_id].fleet
        own = sum(self._work.get(lane.share.batch_id, {}).values())
        if not (own and fleet) or not can_be_hurried(lane.terms):
            return inf
        if not self._totals:
            self._totals = sorted(sum(batch.values()) for batch in self._work.values())
            self._sums = [0, *accumulate(self._totals)]
        # Batches share the fleet, so each of the others gets as much done meanwhile.
        smaller = bisect_left(self._totals, own)
        work = self._sums[smaller] + own * (len(self._totals) - smaller)
        steps = ceil(8 * log2(ROOM * work / lane.cpu_needs.flops))
        key = lane.share.app_id, lane.cpu_needs, lane.gpu_needs, lane.terms.is_cpu_bound, steps
        if key not in self._by_size:
            self._by_size[key] = soonest(map(Devices._make, fleet), lane, 2 ** (steps / 8))
        return max(SHORTEST, self._by_size[key])
