"""What a job's valid tasks earn in each credit mode, and what that teaches about its app."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import frexp
from typing import NamedTuple

from minga.credit import claims
from minga.credit.averages import FOR_EVER, Average
from minga.credit.claims import CREDIT_PER_FLOP, Claim, Effort, Size
from minga.credit.records import TrackRecord
from minga.credit.scales import Norm, VersionStats, norm_of

RateKey = tuple[int, int]
"""A batch, and the magnitude of a declared size."""


class Priced(NamedTuple):
    credit: float
    anchor: float
    claims: list[Claim]


def rate_key(batch_id: int, flops: float) -> RateKey:
    return batch_id, frexp(flops)[1]


@dataclass
class PriceList:
    """One app's statistics."""

    versions: dict[int, VersionStats]
    min_avg_pfc: float | None = None
    is_pfc_assumed: bool = False
    rates: dict[RateKey, Average] = field(default_factory=dict)
    """The app's first comes first. All its statistics are in terms of that one's estimates."""

    @cached_property
    def _published(self) -> list[VersionStats]:
        return [version for version in self.versions.values() if not version.is_anonymous]

    @property
    def norm(self) -> Norm:
        return norm_of(self._published, self.min_avg_pfc, is_assumed=self.is_pfc_assumed)

    def _size(self, key: RateKey, flops: float) -> Size:
        if not (rate := self.rates.get(key)):
            return Size(flops)
        return Size(flops, rate.mean / next(iter(self.rates.values())).mean, rate.mean)

    def price(
        self, batch_id: int, flops: float, tasks: Sequence[tuple[Effort, int, TrackRecord]]
    ) -> Priced:
        """By PFC, from each task's effort, version id and host's record. It learns from them."""
        key, norm = rate_key(batch_id, flops), self.norm
        size = self._size(key, flops)
        made = [
            claims.claim(effort, size, self.versions[version_id], record, norm)
            for effort, version_id, record in tasks
        ]
        anchor = claims.anchor_for(made, size)
        credit = claims.job_credit(made, anchor)
        if credit and not all(e.is_outlier or e.lacks_benchmark for e, _, _ in tasks):
            rate = credit / CREDIT_PER_FLOP / flops
            self.rates[key] = self.rates.get(key, Average()).add(rate, FOR_EVER)
            size = self._size(key, flops)
        for effort, version_id, record in tasks:
            claims.learn(effort, size, self.versions[version_id], record)
        return Priced(credit, anchor * CREDIT_PER_FLOP, made)


def by_runtime(efforts: Sequence[Effort]) -> Priced:
    made = [Claim(effort.raw_pfc, False) for effort in efforts]
    return Priced(claims.runtime_credit([each.flops * CREDIT_PER_FLOP for each in made]), 0, made)
