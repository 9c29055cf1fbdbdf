"""Times batches on a virtual fleet, under Minga's rules and under a model of BOINC's."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from statistics import median

from bench.boinc_model import BoincModel
from minga.apps.manifest import Manifest
from minga.settings import Limits
from minga.simulation.experiment import BatchServer, Outcome, run_batch
from minga.simulation.fleet import Conditions, Fleet
from minga.simulation.virtual import VirtualProject
from minga.units import HOUR, MINUTE

MIN_SPEED_UP, MAX_EXTRA = 2, 0.1
APP = Manifest(name="tail")


def both(jobs: int, seed: int, period: float) -> list[Outcome]:
    servers: list[BatchServer] = [
        VirtualProject(APP, Limits(), seed),
        BoincModel(APP.job.flops, APP.job.deadline, APP.quorum, period),
    ]
    return [run_batch(Fleet(Conditions(seed=seed)), s, jobs, APP.job.flops, seed) for s in servers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, nargs="+", default=[16, 1000, 20_000])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 111))
    parser.add_argument("--accelerate-every", type=int, default=60, metavar="MINUTES")
    args, missed = parser.parse_args(), []
    for jobs in args.jobs:
        with ProcessPoolExecutor() as pool:
            period = repeat(args.accelerate_every * MINUTE)
            ours, theirs = zip(*pool.map(both, repeat(jobs), args.seeds, period), strict=True)
        hours = [median(each.seconds for each in side) / HOUR for side in (ours, theirs)]
        extra = [median(each.extra_computing for each in side) for side in (ours, theirs)]
        print(
            f"{jobs:,} jobs: Minga {hours[0]:.2f} h ({extra[0]:+.1%}), "
            f"BOINC {hours[1]:.2f} h ({extra[1]:+.1%}), {hours[1] / hours[0]:.2f}x sooner"
        )
        for percent in ours[0].forecasts:
            told = [(each.seconds, f) for each in ours if (f := each.forecasts[percent])]
            held = sum(f.soonest <= seconds <= f.latest for seconds, f in told)
            low = median([f.soonest / seconds for seconds, f in told] or [0])
            high = median([f.latest / seconds for seconds, f in told] or [0])
            print(
                f"  at {percent}% ended, the finish estimate held in {held} of {len(told)}, "
                f"and ran from {low:.2f} to {high:.2f} of the truth",
                flush=True,
            )
        is_wasteful = jobs == max(args.jobs) and jobs >= 20_000 and extra[0] >= MAX_EXTRA
        missed += [jobs] * (hours[1] < MIN_SPEED_UP * hours[0] or is_wasteful)
    sys.exit(f"short of the target with {missed} jobs" if missed else 0)


if __name__ == "__main__":
    main()
