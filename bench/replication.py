"""Simulates adaptive replication on a seeded fleet, under the real rules for trust and verdicts.

Every host starts unknown. Speeds are spread tenfold, and each host holds one task at a time.
"""

import argparse
import json
import sys
from collections import deque
from dataclasses import asdict, dataclass, field
from heapq import heappop, heappush
from random import Random

from minga.credit.records import RELIABLE_AFTER, TrackRecord, chance_of_trust
from minga.db.states import JobState, TaskState
from minga.results.lifecycle import Job, Task, advance

QUORUM = 2
MAX_EXTRA = 0.10
RIGHT = "right"


@dataclass(frozen=True)
class Fleet:
    faulty_share: float = 0.01
    wrong_share: float = 1.0
    """Of a faulty host's results."""
    sound_until: float = 0.0
    """The share of the jobs that are done before any host goes wrong."""
    error_share: float = 0.0
    """Of every host's tasks."""


FLEETS = {
    "always wrong": Fleet(),
    "wrong one time in ten": Fleet(wrong_share=0.1),
    "wrong one time in a hundred": Fleet(wrong_share=0.01),
    "always wrong from halfway": Fleet(sound_until=0.5),
    "always wrong, and 1% of all tasks fail": Fleet(error_share=0.01),
}


@dataclass
class Outcome:
    extra_computing: float
    wrong_accepted: float


@dataclass
class _Job:
    tasks: list[Task] = field(default_factory=list)
    copies: int = QUORUM
    barred: list[int] = field(default_factory=list)


def simulate(fleet: Fleet, hosts: int, jobs: int, seed: int, *, adaptive: bool = True) -> Outcome:
    chance = Random(seed)
    records = [TrackRecord() for _ in range(hosts)]
    durations = [10 ** chance.random() for _ in range(hosts)]
    faulty = set(chance.sample(range(hosts), round(fleet.faulty_share * hosts)))
    started: deque[_Job] = deque()
    running: list[tuple[float, int, _Job, Task]] = []
    idle, now = list(range(hosts)), 0.0
    fresh, tasks, done, wrong = jobs, 0, 0, 0

    def send(host: int) -> bool:
        nonlocal fresh
        job = next((job for job in started if job.copies and host not in job.barred), None)
        if not job:
            if not fresh:
                return False
            fresh -= 1
            started.append(job := _Job())
        trust = adaptive and chance.random() < chance_of_trust(records[host].valid_streak)
        task = Task(len(job.tasks), host, False, TaskState.RUNNING)
        task.is_alone = trust and job.copies == QUORUM
        job.tasks.append(task)
        job.barred.append(host)
        job.copies = 0 if task.is_alone else job.copies - 1
        if not job.copies:
            started.remove(job)
        heappush(running, (now + durations[host] * chance.uniform(0.9, 1.1), host, job, task))
        return True

    while True:
        idle = [host for host in idle if not send(host)]
        if not running:
            return Outcome(tasks / jobs - 1, wrong / jobs)
        now, host, job, task = heappop(running)
        idle.append(host)
        tasks += 1
        if chance.random() < fleet.error_share:
            task.state = TaskState.ERROR
            records[host].note_failure(0)
        else:
            may_err = host in faulty and done >= fleet.sound_until * jobs
            is_wrong = may_err and chance.random() < fleet.wrong_share
            task.state, task.answer = TaskState.RETURNED, (host,) if is_wrong else RIGHT
            task.is_alone &= records[host].valid_streak >= RELIABLE_AFTER

        decision = advance(Job(JobState.OPEN, QUORUM), job.tasks)
        for attempt, verdict in decision.verdicts.items():
            record = records[job.tasks[attempt].volunteer_id]
            if verdict == TaskState.VALID:
                record.note_valid(0, was_checked=decision.was_checked(job.tasks[attempt]))
            else:
                record.note_failure(0)
        if decision.accepted_attempt is not None:
            done += 1
            wrong += job.tasks[decision.accepted_attempt].answer != RIGHT
        if decision.copies and not job.copies:
            started.append(job)
        job.copies, job.barred = decision.copies, decision.barred


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=300_000)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    sizes = args.hosts, args.jobs, args.seed
    outcomes = {name: simulate(fleet, *sizes) for name, fleet in FLEETS.items()}
    misses = [
        name
        for name, outcome in outcomes.items()
        if outcome.extra_computing >= MAX_EXTRA and not FLEETS[name].error_share
    ]
    outcomes["always wrong, every job checked"] = simulate(Fleet(), *sizes, adaptive=False)
    print(
        json.dumps(
            {name: asdict(each) for name, each in outcomes.items()} | {"misses": misses}, indent=2
        )
    )
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
