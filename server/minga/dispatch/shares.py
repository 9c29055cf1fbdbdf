"""Shares each resource's computing time among batches, by weight.

A batch's tag is the time that it has been given, over its weight, and the lowest tag goes next.
Each web process keeps its own tags. If each is fair then so is the sum, and no counter is shared.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from minga.jobs.lanes import Share
from minga.protocol.resources import Resource

FORGIVEN_AFTER = 100
"""Reloads without a task, after which a batch is owed nothing for the time it could not run."""


@dataclass(slots=True)
class _Account:
    base: float
    charged: float = 0.0
    """Expected device-seconds since `base`. What they really came to may be learned later."""
    unused_for: int = 0


@dataclass(slots=True)
class _Batch:
    share: Share
    weight: float = 1.0
    accounts: dict[Resource, _Account] = field(default_factory=dict)

    def tag(self, account: _Account) -> float:
        return account.base + account.charged * self.share.time_ratio / self.weight


class Shares:
    def __init__(self) -> None:
        self._batches: dict[int, _Batch] = {}
        self._app_weights: Mapping[int, float] = {}
        self._latest: defaultdict[Resource, float] = defaultdict(float)
        """The tag of the last task sent, which is where a newcomer starts."""

    def reset(self, shares: Iterable[Share], app_weights: Mapping[int, float]) -> None:
        """Take the batches that are waiting now. Tags may fall, as time ratios are corrected."""
        known, self._batches, self._app_weights = self._batches, {}, app_weights
        for share in set(shares):
            batch = self._batches[share.batch_id] = known.get(share.batch_id) or _Batch(share)
            batch.share = share
            for resource, account in batch.accounts.items():
                account.unused_for += 1
                if account.unused_for > FORGIVEN_AFTER:
                    batch.accounts[resource] = _Account(
                        max(batch.tag(account), self._latest[resource])
                    )
        self._reweigh()

    def include(self, shares: Iterable[Share]) -> None:
        if new := {s.batch_id: _Batch(s) for s in shares if s.batch_id not in self._batches}:
            self._batches |= new
            self._reweigh()

    def _reweigh(self) -> None:
        """Submitters share the project, apps share a submitter's part, and batches an app's."""
        of_batches: defaultdict[tuple[int, int], float] = defaultdict(float)
        for batch in self._batches.values():
            of_batches[batch.share.owner_id, batch.share.app_id] += batch.share.weight
        of_apps: defaultdict[int, float] = defaultdict(float)
        for owner_id, app_id in of_batches:
            of_apps[owner_id] += self._app_weights[app_id]
        for batch in self._batches.values():
            _, app_id, owner_id, own, owners, _ = batch.share
            of_app = self._app_weights[app_id] / of_apps[owner_id]
            weight = owners * of_app * own / of_batches[owner_id, app_id]
            if weight != batch.weight:
                for account in batch.accounts.values():
                    account.base, account.charged = batch.tag(account), 0.0
                batch.weight = weight

    def tag(self, batch_id: int, resource: Resource) -> float:
        if not (batch := self._batches.get(batch_id)):
            return self._latest[resource]
        if not (account := batch.accounts.get(resource)):
            account = batch.accounts[resource] = _Account(self._latest[resource])
        return batch.tag(account)

    def charge(self, batch_id: int, resource: Resource, device_seconds: float) -> None:
        self._latest[resource] = self.tag(batch_id, resource)
        if batch := self._batches.get(batch_id):
            account = batch.accounts[resource]
            account.charged += device_seconds
            account.unused_for = 0
