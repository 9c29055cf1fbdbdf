"""Measures the CPU time of a quorum-2 job's whole life, and the delays that people wait through.

The cost is all that CPU 0 does from submission to clean-up. The server side runs there, and all
else on CPU 1. Linux only.

--peer names a command that controls a BOINC server on CPU 0, with these arguments:
  start     reset it, start it with its daemons, and print "url URL"
  submit N  create N jobs with create_work
  sendable  print how many tasks can be sent
  finished  print how many jobs are validated, assimilated and have had their files deleted
  stop
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from bench.serving import (
    LOAD_CPU,
    SERVER_CPU,
    Served,
    pinned,
    run_load,
    server_busy_seconds,
    serving,
    wait_for_quiet,
)
from minga.simulation.client import SimulatedClient, create_account
from minga.simulation.messages import Finished, Machine

MAX_COST_RATIO = 0.5
MAX_DELAY = 0.5
PLATFORMS = ("x86_64-pc-linux-gnu", "windows_x86_64")
VERSIONS = [platform + plan for platform in PLATFORMS for plan in ("", "__cuda", "__opencl_ati")]
JOB = '[job]\nflops = 1.8e13\ndeadline = "7 days"'


def wait_until(condition: Callable[[], object], every: float = 0.5) -> None:
    give_up_at = time.monotonic() + 600
    while not condition():
        if time.monotonic() > give_up_at:
            raise SystemExit("the server did not get there in 10 minutes")
        time.sleep(every)


def load(url: str, state: Path, *options: str) -> None:
    report = run_load(url, state, "--upload", "--held=0", "--hosts=500", "--accounts=10", *options)
    if report["errors"] or report["reports_not_acked"]:
        raise SystemExit(f"the run against {url} does not count:\n{json.dumps(report, indent=2)}")


def costs(
    url: str, jobs: int, submit: Callable[[], None], *rest: Callable[[], None]
) -> list[float]:
    """CPU-ms a job: of submitting, of the fleet's calls, and of each further stage."""
    with tempfile.TemporaryDirectory() as scratch:
        state, spent = Path(scratch) / "fleet.json", []
        load(url, state, "--seconds=1", "--jobs-per-rpc=0")
        wait_for_quiet()
        for stage in (
            submit,
            lambda: load(url, state, "--seconds=600", f"--tasks={2 * jobs}"),
            *rest,
        ):
            before = server_busy_seconds()
            stage()
            spent.append(1000 * (server_busy_seconds() - before) / jobs)
        return spent


def minga_costs(jobs: int) -> list[float]:
    with serving("all", delete_after="0") as served:
        served.add_app("load", VERSIONS, JOB)
        project, table = served.project, served.scratch / "jobs.csv"
        (served.scratch / "input").write_bytes(os.urandom(1024))
        table.write_text("in\n" + "input\n" * jobs)

        def submit() -> None:
            command = pinned(SERVER_CPU, "-m", "minga", "submit", "load", "--table", table)
            subprocess.run(command, cwd=served.folder.root, check=True, stdout=subprocess.DEVNULL)

        def finish() -> None:
            wait_until(lambda: project.status().jobs.done == jobs)

        def clean_up() -> None:
            project.batch("load-1").retire()
            wait_until(lambda: project.status().batches[0].purged == jobs)
            wait_until(lambda: not any(duty.backlog for duty in project.duties()))

        spent = costs(served.folder.settings.url, jobs, submit, finish, clean_up)
        if sum(usage.valid for usage in project.usage() if usage.credit) != 2 * jobs:
            raise SystemExit("not every task was credited")
        return spent


def peer_costs(command: str, jobs: int) -> list[float]:
    def ask(*words: object) -> str:
        return subprocess.check_output([command, *map(str, words)], text=True)

    def submit() -> None:
        ask("submit", jobs)
        wait_until(lambda: int(ask("sendable")) >= 2 * jobs, every=1)

    try:
        url = ask("start").partition("url ")[2].split()[0]
        return costs(url, jobs, submit, lambda: wait_until(lambda: int(ask("finished")) >= jobs, 1))
    finally:
        ask("stop")


def delays(served: Served, validator: str, rounds: int = 31) -> dict[str, float]:
    """On an idle server, in seconds at the median."""
    served.add_app(validator, PLATFORMS, f'inputs = []\nvalidator = "{validator}"')
    url, project = served.folder.settings.url, served.project
    keys = (create_account(url, "v", f"{validator}{n}@minga.invalid") for n in range(2))
    clients = [SimulatedClient(url, key, Machine()) for key in keys]
    to_sendable, to_credit = [], []

    def one_job(name: str) -> None:
        started = time.perf_counter()
        project.submit(validator, [{"name": name}], validator)
        wait_until(lambda: clients[0].call(cpu=1).tasks, 0.005)
        to_sendable.append(time.perf_counter() - started)
        wait_until(lambda: clients[1].call(cpu=1).tasks, 0.005)
        for client in clients:
            time.sleep(random.uniform(0, 0.4))
            client.finish(Finished(next(iter(client.held.values()))), {"out": b"1.5"})
            started = time.perf_counter()
            client.call()
        wait_until(lambda: project.job(name).tasks[1].credit, 0.01)
        to_credit.append(time.perf_counter() - started)

    for number in range(rounds):
        one_job(f"{validator}{number}")
    return {"to_sendable": round(median(to_sendable), 3), "to_credit": round(median(to_credit), 3)}


def summary(runs: list[list[float]], stages: list[str]) -> dict[str, Any]:
    by_stage = {name: round(median(run[n] for run in runs), 2) for n, name in enumerate(stages)}
    totals = [round(sum(run), 2) for run in runs]
    return {"cpu_ms_a_job": median(totals), "rounds": totals, "stages": by_stage}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peer", metavar="COMMAND")
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    ours, theirs = [], []
    os.sched_setaffinity(0, {LOAD_CPU})
    for _ in range(args.rounds):
        ours.append(minga_costs(args.jobs))
        if args.peer:
            theirs.append(peer_costs(args.peer, args.jobs))
    stages = ["submit", "while_hosts_call", "after_the_last_report"]
    result: dict[str, Any] = {"minga": summary(ours, [*stages, "purge"])}
    with serving("all") as served:
        result["delays"] = {name: delays(served, name) for name in ("bitwise", "numeric")}
    misses = [name for name, each in result["delays"].items() if max(each.values()) >= MAX_DELAY]
    if args.peer:
        result["peer"] = summary(theirs, stages)
        result["ratio"] = round(result["minga"]["cpu_ms_a_job"] / result["peer"]["cpu_ms_a_job"], 2)
        misses += ["ratio"] * (result["ratio"] > MAX_COST_RATIO)
    print(json.dumps(result | {"misses": misses}, indent=2))
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
