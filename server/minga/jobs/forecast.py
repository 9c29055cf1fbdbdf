"""When a batch will be finished, going by the rate at which its jobs have been ending."""

from math import sqrt

from minga.jobs.views import Forecast, JobCounts

MIN_ENDED = 3
SHORTEST_WINDOW = 50
LEAST_DOUBT = 0.2


def window(ended: int) -> int:
    """How many of the latest endings to go by."""
    return max(ended // 2, min(ended, SHORTEST_WINDOW))


def forecast(jobs: JobCounts, recent: int, seconds: float, longest: float) -> Forecast | None:
    """None if no figure would be honest.

    `recent` jobs have ended in the last `seconds`, and the oldest open one began `longest` ago.
    """
    if recent < MIN_ENDED or not jobs.running or seconds <= 0:
        return None
    each, doubt = seconds / recent, 1 + LEAST_DOUBT + 2 / sqrt(recent)
    likely = (jobs.waiting + jobs.running) * each
    # The last jobs cannot share the fleet. By Little's law one takes `running * each`, and the
    # slowest take far longer.
    tail = max(2 * jobs.running * each, 3 * longest)
    return Forecast(soonest=likely / doubt, latest=likely * doubt + tail)
