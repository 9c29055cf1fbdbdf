"""Shares each resource's computing time among batches, by weight.

A batch's tag is the time that it has been given, over its weight, and the lowest tag goes next.
Each web process keeps its own tags. If each is fair then so is the sum, and no counter is shared.

Tags drift apart when batches do not compete, as when one has priority or suits few hosts. So a new
round begins whenever the competition changes, and now and then, with no lead above one turn.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from minga.jobs.lanes import Share, Trial
from minga.protocol.resources import Resource

TURN = 8
"""Tasks from one batch before the tags are looked at again. Each change of lane costs a claim."""
FAR_AHEAD = 4
"""Turns."""
RELOADS_IN_A_ROUND = 100


@dataclass(slots=True)
class _Account:
    base: float = 0.0
    charged: float = 0.0
    """Expected device-seconds since `base`. What they really came to may be learned later."""
    last_charge: float = 0.0


@dataclass(slots=True)
class _Batch:
    share: Share
    weight: float = 1.0
    accounts: dict[Resource, _Account] = field(default_factory=dict)

    def tag(self, account: _Account) -> float:
        return account.base + account.charged * self.share.time_ratio / self.weight

    def turn(self, account: _Account) -> float:
        return TURN * account.last_charge * self.share.time_ratio / self.weight


class Shares:
    def __init__(self) -> None:
        self.round = 0
        """Tags only rise within a round, until the next `reset`."""
        self._batches: dict[int, _Batch] = {}
        self._app_weights: Mapping[int, float] = {}
        self._latest: dict[Resource, float] = {}
        """The tag at which the last task was sent."""
        self._reloads = 0
        self.tried: Counter[tuple[Trial, bool]] = Counter()
        """The tasks that this process has sent of each label on trial, to GPUs and to CPUs."""

    def reset(self, shares: Iterable[Share], app_weights: Mapping[int, float]) -> None:
        """Take the batches that are waiting now, with their corrected time ratios."""
        known, self._batches = self._batches, {}
        self._reloads += 1
        has_changed = app_weights != self._app_weights or self._reloads >= RELOADS_IN_A_ROUND
        for share in {share.batch_id: share for share in shares}.values():
            batch = known.pop(share.batch_id, None)
            has_changed |= not batch or batch.share._replace(time_ratio=share.time_ratio) != share
            batch = self._batches[share.batch_id] = batch or _Batch(share)
            batch.share = share
        self._app_weights = app_weights
        if has_changed or known:
            self._begin_round()

    def include(self, shares: Iterable[Share]) -> None:
        if new := {s.batch_id: _Batch(s) for s in shares if s.batch_id not in self._batches}:
            self._batches |= new
            self._begin_round()

    def _begin_round(self) -> None:
        """Submitters share the project, apps share a submitter's part, and batches an app's."""
        of_batches: defaultdict[tuple[int, int], float] = defaultdict(float)
        for batch in self._batches.values():
            of_batches[batch.share.owner_id, batch.share.app_id] += batch.share.weight
        of_apps: defaultdict[int, float] = defaultdict(float)
        for owner_id, app_id in of_batches:
            of_apps[owner_id] += self._app_weights[app_id]
        for batch in self._batches.values():
            for resource, account in batch.accounts.items():
                lead = batch.tag(account) - self._latest.get(resource, 0.0)
                account.base, account.charged = max(0.0, min(lead, batch.turn(account))), 0.0
            share = batch.share
            of_app = self._app_weights[share.app_id] / of_apps[share.owner_id]
            of_batch = share.weight / of_batches[share.owner_id, share.app_id]
            batch.weight = share.owner_weight * of_app * of_batch
        self._latest, self._reloads = {}, 0
        self.round += 1

    def tag(self, batch_id: int, resource: Resource) -> float:
        batch = self._batches.get(batch_id)
        return batch.tag(account) if batch and (account := batch.accounts.get(resource)) else 0.0

    def is_far_ahead(self, batch_id: int, other_id: int, resource: Resource) -> bool:
        batch = self._batches.get(batch_id)
        if not batch or not (account := batch.accounts.get(resource)):
            return False
        return batch.tag(account) - self.tag(other_id, resource) > FAR_AHEAD * batch.turn(account)

    def charge(self, batch_id: int, resource: Resource, device_seconds: float) -> None:
        if batch := self._batches.get(batch_id):
            if not (account := batch.accounts.get(resource)):
                account = batch.accounts[resource] = _Account()
            self._latest[resource] = batch.tag(account)
            account.charged += device_seconds
            account.last_charge = device_seconds
