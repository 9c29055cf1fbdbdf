"""The two kinds of running average that credit and estimates rest on."""

from datetime import datetime
from math import log
from typing import NamedTuple

from minga.units import DAY, HOUR

HALF_LIFE = 7 * DAY
OUTLIER_FACTOR = 10


class Smoothing(NamedTuple):
    """A plain mean of the first samples, then an exponential one."""

    plain_until: int
    weight: float


FOR_VERSION = Smoothing(100, 0.001)
FOR_HOST = Smoothing(20, 0.01)
FOR_EVER = Smoothing(2**63, 0)


class Average(NamedTuple):
    samples: int = 0
    mean: float = 0.0

    def add(self, sample: float, smoothing: Smoothing) -> Average:
        if self.mean:
            sample = min(sample, OUTLIER_FACTOR * self.mean)
        samples = self.samples + 1
        weight = 1 / samples if samples < smoothing.plain_until else smoothing.weight
        return Average(samples, self.mean + weight * (sample - self.mean))


NO_SAMPLES = Average()


class Credit(NamedTuple):
    total: float
    recent: float
    """Credit a day, as it stood at `updated_at`."""
    updated_at: datetime

    @classmethod
    def first(cls, credit: float, seconds_taken: float, now: datetime) -> Credit:
        """An hour is the least, or one short task would lead every ranking for weeks."""
        return cls(credit, credit * DAY / max(seconds_taken, HOUR), now)

    def recent_at(self, now: datetime) -> float:
        return self.recent * _kept_share(self.updated_at, now)

    def add(self, credit: float, now: datetime) -> Credit:
        kept = _kept_share(self.updated_at, now)
        if 1 - kept > 1e-6:
            gain = (1 - kept) * credit * DAY / (now - self.updated_at).total_seconds()
        else:
            gain = log(2) * credit * DAY / HALF_LIFE
        return Credit(self.total + credit, self.recent * kept + gain, max(now, self.updated_at))


def _kept_share(then: datetime, now: datetime) -> float:
    return float(0.5 ** (max(0.0, (now - then).total_seconds()) / HALF_LIFE))
