"""Times one batch on a virtual fleet that the server has got to know."""

from dataclasses import dataclass, field
from random import Random
from typing import Protocol

from minga.errors import MingaError
from minga.jobs.views import Forecast
from minga.simulation.fleet import MAX_BUFFER, Fleet, Server
from minga.units import DAY, HOUR

WARM_UP_JOBS = 5
"""For each host."""
GIVE_UP_AFTER = 60 * DAY
SIZE_SPREAD = 0.25


class BatchServer(Server, Protocol):
    quorum: int
    open_jobs: int

    def submit(self, sizes: list[float], now: float) -> None:
        """A batch of jobs that really take these FLOPs."""

    def forecast(self, now: float) -> Forecast | None: ...


@dataclass
class Outcome:
    jobs: int
    seconds: float = 0
    extra_computing: float = 0
    """Over what the quorum alone would take. Tasks that finish after the batch count too."""
    ended_at: list[float] = field(default_factory=list)
    """For each hundredth of the jobs."""
    forecasts: dict[int, Forecast | None] = field(default_factory=dict)
    """When that percentage had ended, in seconds from the batch's start."""


def run_batch(fleet: Fleet, server: BatchServer, jobs: int, flops: float, seed: int) -> Outcome:
    chance = Random(seed)

    def sizes(count: int) -> list[float]:
        return [flops * chance.lognormvariate(0, SIZE_SPREAD) for _ in range(count)]

    def until(left: float) -> None:
        give_up_at = fleet.now + GIVE_UP_AFTER
        fleet.run(server, lambda: server.open_jobs <= left or fleet.now > give_up_at)
        if server.open_jobs > left:
            raise MingaError(
                f"the jobs did not end in {GIVE_UP_AFTER // DAY} days; try more hosts, a lower "
                "quorum, smaller jobs or a longer deadline"
            )

    def rest(seconds: float) -> None:
        end = fleet.now + seconds
        fleet.run(server, lambda: fleet.now >= end)

    rest(DAY)
    # With buffers, the first hosts to call would take it all.
    fleet.set_buffers(0)
    server.submit(sizes(WARM_UP_JOBS * len(fleet.computers)), fleet.now)
    until(0)
    fleet.set_buffers(MAX_BUFFER)
    rest(DAY + chance.uniform(0, HOUR))

    fleet.choose_those_to_vanish()
    outcome, started_at = Outcome(jobs), fleet.now
    before = fleet.flops_done + fleet.flops_to_come(server)
    server.submit(batch := sizes(jobs), started_at)
    for percent in range(1, 101):
        until(jobs * (100 - percent) // 100)
        outcome.ended_at.append(age := fleet.now - started_at)
        if percent in (25, 50, 75):
            left = server.forecast(fleet.now)
            whole = left and Forecast(soonest=age + left.soonest, latest=age + left.latest)
            outcome.forecasts[percent] = whole
    outcome.seconds = outcome.ended_at[-1]
    spent = fleet.flops_done + fleet.flops_to_come(server) - before
    outcome.extra_computing = spent / (server.quorum * sum(batch)) - 1
    return outcome
