"""How one host has done with one version."""

from dataclasses import dataclass

from minga.credit.averages import FOR_HOST, NO_SAMPLES, Average, Smoothing

MIN_HOST_SAMPLES = 10
RELIABLE_AFTER = 10
"""Valid tasks in a row."""
_FOR_DELAY = Smoothing(5, 0.2)


@dataclass(slots=True)
class TrackRecord:
    pfc: Average = NO_SAMPLES
    """Peak FLOPs spent for each estimated FLOP."""
    pace: Average = NO_SAMPLES
    """Seconds spent for each estimated FLOP."""
    quota_change: int = 0
    valid_streak: int = 0
    start_failures: int = 0
    peak: Average = NO_SAMPLES
    """The speed that it has claimed for one device."""
    delay: Average = NO_SAMPLES
    """Its tasks' turnaround, over what was predicted."""

    def note_valid(self, base_quota: int, *, was_checked: bool = True) -> None:
        quota = daily_quota(base_quota, self.quota_change)
        grown = min(2 * quota, base_quota) if quota < base_quota else quota + 1
        self.quota_change = grown - base_quota if base_quota else 0
        self.valid_streak += was_checked
        self.start_failures = 0

    def note_pace(self, seconds: float, flops: float) -> None:
        self.pace = self.pace.add(seconds / flops, FOR_HOST)

    def note_delay(self, delay: float | None) -> None:
        if delay:
            self.delay = self.delay.add(delay, _FOR_DELAY)

    def note_failure(self, base_quota: int, *, did_start: bool = True) -> None:
        self.start_failures += not did_start
        quota = min(daily_quota(base_quota, self.quota_change), base_quota)
        self.quota_change = max(1, quota - 1) - base_quota if base_quota else 0
        self.valid_streak = 0


def daily_quota(base_quota: int, change: int) -> int:
    """Tasks a day for each device. Stored as a change, so that it follows the project's setting."""
    return max(1, base_quota + change)


def chance_of_trust(valid_streak: int) -> float:
    """Under adaptive replication: that a task goes out with no twin to check it."""
    return 1 - 1 / valid_streak if valid_streak >= RELIABLE_AFTER else 0
