"""Times the call that finds the one job a host can take, behind a million that it cannot."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from random import Random
from statistics import median

from sqlalchemy import text

from bench.serving import LOAD_CPU, Served, serving, wait_for_quiet
from minga.cli.database import with_database
from minga.db.engine import Engine
from minga.jobs.lanes import Terms
from minga.jobs.store import narrow_lanes, tidy_lanes
from minga.simulation.client import SimulatedClient, create_account
from minga.simulation.messages import Finished, Machine
from minga.units import GB

TARGET_RATIO = 2.0
NEEDLES = 15
BATCHES = 5000
HOST_MEMORY = 12 * GB
CALLER, SOMEONE_ELSE = 2, 1
"""Volunteers' ids."""


def submit(
    served: Served, jobs: int, app: str = "app", batch: str = "b", **settings: object
) -> None:
    served.project.submit(app, (settings for _ in range(jobs)), batch)


def start_every_job(served: Served, holder: int, terms: Terms | None = None) -> None:
    """Leave the queue as it is once that volunteer has the first task of every job."""

    async def update(engine: Engine) -> None:
        async with engine.begin() as connection:
            lane_id = (await connection.execute(text("SELECT max(id) FROM lanes"))).scalar_one()
            if terms:
                [lane_id] = (await narrow_lanes(connection, [(lane_id, terms)])).values()
            await connection.execute(
                text(f"""
                    UPDATE queue SET position = nextval('started_positions'), lane_id = {lane_id},
                        copies = 1, attempts = 1, holder = {holder}, barred = '{{{holder}}}'
                """)
            )
            await tidy_lanes(connection)

    with_database(served.folder, update)


def cancelled(served: Served, jobs: int) -> None:
    submit(served, jobs, batch="gone")
    served.project.batch("gone").cancel()


def other_class(served: Served, jobs: int) -> None:
    submit(served, jobs)
    start_every_job(served, SOMEONE_ELSE, Terms(host_class="windows x86"))


def own_second_tasks(served: Served, jobs: int) -> None:
    submit(served, jobs)
    start_every_job(served, CALLER)


def many_batches(served: Served, jobs: int) -> None:
    for number in range(BATCHES):
        app = "app" if number % 2 else "windows"
        submit(served, max(1, jobs // BATCHES), app, f"b{number}", memory=(13 + number / 50) * GB)


def every_size(served: Served, jobs: int) -> None:
    """Some share the lane of the job that fits."""
    chance = Random(1)
    sizes = (
        {
            "memory": HOST_MEMORY * chance.uniform(1.001, 10),
            "flops": 10 ** chance.uniform(12, 14),
            "disk": GB * chance.uniform(0.5, 8),
        }
        for _ in range(jobs)
    )
    served.project.submit("app", sizes, "b")


HAYSTACKS: dict[str, Callable[[Served, int], None]] = {
    "other platform": lambda served, jobs: submit(served, jobs, "windows", "other"),
    "too much memory": lambda served, jobs: submit(served, jobs, memory=13 * GB),
    "cancelled": cancelled,
    "other class": other_class,
    "own second tasks": own_second_tasks,
    f"{BATCHES} batches": many_batches,
    "every size": every_size,
}


def find_needles(served: Served, client: SimulatedClient) -> list[float]:
    """Milliseconds for each call. Each job is submitted just before the call that must get it."""
    times = []
    for _ in range(NEEDLES):
        submit(served, 1, memory=11 * GB)
        time.sleep(0.3)
        request, started = client.request(cpu=1), time.perf_counter()
        reply = client.send(request)
        times.append(1000 * (time.perf_counter() - started))
        if len(client.accept(reply).tasks) != 1:
            raise SystemExit(f"the job did not arrive on the first call: {reply.messages}")
        client.finish(Finished(reply.tasks[0]), {})
    return times


def measure(haystack: Callable[[Served, int], None] | None, jobs: int) -> list[float]:
    with serving() as served:
        served.add_app("app", ["x86_64-pc-linux-gnu"], "inputs = []")
        served.add_app("windows", ["windows_x86_64"], "inputs = []")
        url = served.folder.settings.url
        key = create_account(url, "caller", "caller@example.org")
        client = SimulatedClient(url, key, Machine(memory=HOST_MEMORY))
        submit(served, 1, batch="warm-up")
        client.finish(Finished(client.call(cpu=1).tasks[0]), {})
        served.project.batch("warm-up").cancel()
        client.call(cpu=1)
        if haystack:
            haystack(served, jobs)
        wait_for_quiet()
        return find_needles(served, client)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--only", choices=HAYSTACKS, action="append")
    args = parser.parse_args()
    os.sched_setaffinity(0, {LOAD_CPU})
    usual, worst = measure(None, 0), 0.0
    for name in ["nothing", *(args.only or HAYSTACKS)]:
        times = measure(HAYSTACKS[name], args.jobs) if name in HAYSTACKS else usual
        worst = max(worst, ratio := median(times) / median(usual))
        figures = {"first_ms": times[0], "median_ms": median(times), "ratio": ratio}
        print(
            json.dumps({"behind": name} | {k: round(v, 2) for k, v in figures.items()}), flush=True
        )
    return 1 if worst > TARGET_RATIO else 0


if __name__ == "__main__":
    sys.exit(main())
