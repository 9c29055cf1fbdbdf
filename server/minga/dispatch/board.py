"""The waiting work, arranged so that a host judges like lanes once.

A family is the lanes of one app with the same terms. A kind is a family's lanes in one bucket of
needs, which differ only in their batch.
"""

from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heappush, heapreplace
from typing import NamedTuple

from minga.apps.catalogue import App, Catalogue
from minga.dispatch.horizons import Horizons
from minga.dispatch.host import Host
from minga.dispatch.policy import Policy
from minga.dispatch.shares import Shares
from minga.dispatch.stock import QueuedJob, Sent
from minga.insight.routing import TRIAL_TASKS
from minga.jobs.lanes import Lane, Needs, Terms
from minga.protocol.resources import Resource

PLENTY = 20_000
"""Waiting jobs of one kind, from which none need be kept for idle hosts."""


class Broadcast(NamedTuple):
    id: int
    lane: Lane
    job: QueuedJob


class Kind:
    def __init__(self, needs: Needs, shares: Shares) -> None:
        self.needs = needs
        self.lanes: dict[int, Lane] = {}
        self.jobs = 0
        self._plentiful_lanes = 0
        self._shares = shares
        self._round = shares.round
        self._turns: dict[Resource, list[tuple[float, int]]] = {}

    @property
    def is_scarce(self) -> bool:
        return not self._plentiful_lanes and self.jobs < PLENTY

    def add(self, lane: Lane) -> None:
        self.needs = self.needs.easiest(lane.needs) if self.lanes else lane.needs
        self.lanes[lane.id] = lane
        self.jobs += lane.jobs
        self._plentiful_lanes += lane.is_plentiful
        for resource, turns in self._turns.items():
            heappush(turns, (self._tag(lane, resource), lane.id))

    def remove(self, lane: Lane) -> None:
        del self.lanes[lane.id]
        self.jobs -= lane.jobs
        self._plentiful_lanes -= lane.is_plentiful

    def _tag(self, lane: Lane, resource: Resource) -> float:
        return self._shares.tag(lane.share.batch_id, resource)

    def next_turn(self, resource: Resource) -> tuple[float, int]:
        """The lowest tag and its lane. Tags only rise, so the heap is put right from the top."""
        if self._round != self._shares.round:
            self._round, self._turns = self._shares.round, {}
        if (turns := self._turns.get(resource)) is None:
            turns = [(self._tag(lane, resource), lane.id) for lane in self.lanes.values()]
            heapify(turns)
            self._turns[resource] = turns
        while turns:
            stored, lane_id = turns[0]
            if not (lane := self.lanes.get(lane_id)):
                heappop(turns)
            elif (tag := self._tag(lane, resource)) > stored:
                heapreplace(turns, (tag, lane_id))
            else:
                return turns[0]
        return 0.0, 0

    def rank(self, resource: Resource) -> tuple[float, bool, int]:
        """Among kinds with the same tag, as in one batch, started jobs go first."""
        tag, lane_id = self.next_turn(resource)
        lane = self.lanes.get(lane_id)
        return tag, not (lane and lane.jobs > lane.fresh), lane_id

    def next_lane(self, resource: Resource, is_usable: Callable[[Lane], bool]) -> Lane | None:
        if (lane := self.lanes.get(self.next_turn(resource)[1])) and is_usable(lane):
            return lane
        usable = filter(is_usable, self.lanes.values())
        return min(usable, key=lambda lane: self._tag(lane, resource), default=None)


class Family(NamedTuple):
    app: App
    terms: Terms
    sole_holder: int | None
    kinds: dict[str, Kind]


_FamilyKey = tuple[int, Terms, int | None]


class Board:
    def __init__(
        self, catalogue: Catalogue, policy: Policy, shares: Shares, lanes: list[Lane]
    ) -> None:
        self.catalogue = catalogue
        self.policy = policy
        self.shares = shares
        self.has_light_apps = any(a.manifest.non_cpu_intensive for a in catalogue.apps.values())
        self.broadcasts: list[Broadcast] = []
        self.lanes: dict[int, Lane] = {}
        self._by_target: dict[tuple[int, int], dict[_FamilyKey, Family]] = {}
        self.horizons = Horizons(catalogue, lanes)
        weights = {app.id: app.manifest.weight for app in catalogue.apps.values()}
        shares.reset((lane.share for lane in lanes), weights)
        on_trial = {lane.trial for lane in lanes}
        for key in [key for key in shares.tried if key[0] not in on_trial]:
            del shares.tried[key]
        for lane in lanes:
            self._add(lane)

    def families_for(self, host: Host) -> Iterator[Family]:
        """Without those that are placed on other hosts or volunteers."""
        for target in ((0, 0), (host.id, 0), (0, host.volunteer_id)):
            if families := self._by_target.get(target):
                yield from families.values()

    def replace(self, lane_ids: Iterable[int], lanes: list[Lane]) -> None:
        """A kind that keeps any lane stays the same object, as a call may be planning with it."""
        old = [lane for lane_id in lane_ids if (lane := self.lanes.pop(lane_id, None))]
        for lane in old:
            families, key = self._place_of(lane)
            families[key].kinds[lane.bucket].remove(lane)
        self.shares.include(lane.share for lane in lanes)
        self.horizons.replace(old, lanes)
        for lane in lanes:
            self._add(lane)
        for lane in old:
            families, key = self._place_of(lane)
            kinds = families[key].kinds if key in families else {}
            if lane.bucket in kinds and not kinds[lane.bucket].lanes:
                del kinds[lane.bucket]
                if not kinds:
                    del families[key]

    def trial_tasks_wanted(self, lane: Lane, *, on_gpu: bool) -> int | None:
        """Towards its label's verdict. None if it is not on trial."""
        if not (lane.trial and self.catalogue.apps[lane.share.app_id].has_both_kinds):
            return None
        return max(0, TRIAL_TASKS - self.shares.tried[lane.trial, on_gpu])

    def count_out(self, lane: Lane, sent: Sent) -> bool:
        """Return whether the lane has just run out of jobs, or of fresh ones."""
        if self.lanes.get(lane.id) is not lane or lane.is_plentiful:
            return False
        families, key = self._place_of(lane)
        families[key].kinds[lane.bucket].jobs -= sent.jobs
        lane.fresh -= sent.fresh
        lane.jobs -= sent.jobs
        lane.copies -= sent.copies
        return bool((sent.jobs and lane.jobs <= 0) or (sent.fresh and lane.fresh <= 0))

    def _place_of(self, lane: Lane) -> tuple[dict[_FamilyKey, Family], _FamilyKey]:
        terms = lane.terms
        target = (terms.host, 0) if terms.host else (0, terms.volunteer or 0)
        return self._by_target.setdefault(target, {}), (lane.share.app_id, terms, lane.sole_holder)

    def _add(self, lane: Lane) -> None:
        self.lanes[lane.id] = lane
        families, key = self._place_of(lane)
        if key not in families:
            families[key] = Family(self.catalogue.apps[key[0]], *key[1:], {})
        kinds = families[key].kinds
        if lane.bucket not in kinds:
            kinds[lane.bucket] = Kind(lane.needs, self.shares)
        kinds[lane.bucket].add(lane)
