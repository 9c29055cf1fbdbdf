"""Measures what scientists wait for: submitting, fetching, cancelling and asking. Linux only.

The server side runs on CPU 0, and each command on CPU 1. Times include the command's start.

--peer names a command that controls a BOINC server on CPU 0, with these arguments:
  start bare  reset it, and start only its database
  submit N    create N jobs with create_work --stdin
  stop
"""

import argparse
import filecmp
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import NamedTuple

from bench.serving import LOAD_CPU, Served, pinned, serving, wait_for_quiet
from minga.simulation.client import SimulatedClient
from minga.simulation.messages import Finished, Machine
from minga.units import GB, MB

PLATFORM = "x86_64-pc-linux-gnu"
MIN_JOBS_A_SECOND, MIN_FILES_A_SECOND = 54_000, 1000
WAYS = ("command", "SDK")
MAX_MEMORY = 250 * MB
# A process starts with its parent's peak memory, so a small one goes between.
MEASURING = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""
WITH_THE_SDK = "from pathlib import Path; from minga import Project; project = Project()"


class Figure(NamedTuple):
    what: str
    seconds: float
    memory: float
    limit: float
    items: int = 0


def run(served: Served, *words: object, must_succeed: bool = True) -> tuple[float, float]:
    """Seconds, and peak memory."""
    environment = os.environ | {"MINGA_PROJECT": str(served.folder.root)}
    command = [sys.executable, "-c", MEASURING, *pinned(LOAD_CPU, *words)]
    ended = subprocess.run(
        command, cwd=served.scratch, env=environment, stdout=subprocess.PIPE, check=must_succeed
    )
    seconds, peak = ended.stdout.split()
    return float(seconds), 1024 * float(peak)


def minga(served: Served, *words: object, must_succeed: bool = True) -> tuple[float, float]:
    return run(served, "-m", "minga", *words, must_succeed=must_succeed)


def sdk(served: Served, statement: str) -> tuple[float, float]:
    return run(served, "-c", f"{WITH_THE_SDK}; {statement}")


def peer_rate(command: str, jobs: int) -> float:
    """Jobs a second. They are not sendable yet."""
    try:
        subprocess.run([command, "start", "bare"], check=True, stdout=subprocess.DEVNULL)
        wait_for_quiet()
        started = time.perf_counter()
        subprocess.run([command, "submit", str(jobs)], check=True, stdout=subprocess.DEVNULL)
        return jobs / (time.perf_counter() - started)
    finally:
        subprocess.run([command, "stop"], check=True, stdout=subprocess.DEVNULL)


def cancel(served: Served, way: str, batch: str) -> tuple[float, float]:
    served.project.submit("load", ({"in": b"x"} for _ in range(100_000)), batch)
    wait_for_quiet()
    if way == "command":
        return minga(served, "cancel", batch)
    return sdk(served, f"project.batch({batch!r}).cancel()")


def many_jobs(served: Served, jobs: int, rate: float) -> Iterator[Figure]:
    (served.scratch / "shared").write_bytes(os.urandom(1024))
    with (served.scratch / "jobs.csv").open("w") as table:
        table.write("name,args,in\n")
        table.writelines(f"n{number},--seed {number},shared\n" for number in range(jobs))
    submit = partial(minga, served, "submit", "load", "--batch")
    rows = f"({{'name': f'n{{n}}', 'args': [n], 'in': 'shared'}} for n in range({jobs}))"
    for way, measure in {
        "table": partial(submit, "table", "--table", "jobs.csv"),
        "sweep": partial(submit, "sweep", "--input", "in=shared", "--sweep", f"n=1..{jobs}"),
        "SDK": partial(sdk, served, f"project.submit('load', {rows}, 'SDK')"),
    }.items():
        wait_for_quiet()
        yield Figure(f"submit, {way}", *measure(), jobs / rate, jobs)
        if served.project.status(way).jobs.waiting != jobs:
            raise SystemExit("not every job is waiting")
    for way in WAYS:
        seconds, memory = zip(*(cancel(served, way, f"{way} {n}") for n in range(5)), strict=True)
        yield Figure(f"cancel, {way}", median(seconds), max(memory), 2, 100_000)
    wait_for_quiet()
    for way, measure in {
        "command": partial(minga, served, "status"),
        "SDK": partial(sdk, served, "project.status()"),
    }.items():
        seconds, memory = zip(*(measure() for _ in range(5)), strict=True)
        yield Figure(f"status, {way}", median(seconds), max(memory), 0.5)


def compute(served: Served, output: bytes | None = None) -> None:
    """Each job's output is its task's name, unless one is given."""
    machine = Machine("bench", cpus=64)
    client = SimulatedClient(served.folder.settings.url, served.admin.weak_key, machine)
    while tasks := client.call(seconds=1e7, cpu=64).tasks:
        for task in tasks:
            client.finish(Finished(task), {"out": output or task.name.encode() * 40})
    for batch in served.project.status().batches:
        served.project.batch(batch.name).wait(progress=False)


def submit_folder(served: Served, way: str, disk: int) -> tuple[float, float]:
    """A job for each file in the folder of that name, in a batch of that name."""
    if way == "command":
        return minga(served, "submit", "load", way, "--batch", way, "--set", f"disk={disk}")
    jobs = f"[{{'name': p.stem, 'in': p, 'disk': {disk}}} for p in Path('SDK').iterdir()]"
    return sdk(served, f"project.submit('load', {jobs}, 'SDK')")


def fetch(served: Served, way: str) -> tuple[float, float]:
    if way == "command":
        return minga(served, "fetch", way, f"fetched/{way}")
    return sdk(served, "project.batch('SDK').fetch('fetched/SDK')")


def many_files(served: Served, files: int) -> Iterator[Figure]:
    limit = files / MIN_FILES_A_SECOND
    for way in WAYS:
        (folder := served.scratch / way).mkdir()
        for number in range(files):
            (folder / f"{number}.txt").write_bytes(os.urandom(1024))
        yield Figure(f"files up, {way}", *submit_folder(served, way, GB), limit, files)
        compute(served)
        wait_for_quiet()
        yield Figure(f"files down, {way}", *fetch(served, way), limit, files)
        if len(list(served.scratch.glob(f"fetched/{way}/*/out"))) != files:
            raise SystemExit("not every output came down")


def one_large_file(served: Served, size: int) -> Iterator[Figure]:
    for way in WAYS:
        (served.scratch / way).mkdir()
        with (large := served.scratch / way / "large").open("wb") as file:
            file.writelines(os.urandom(MB) for _ in range(size // MB))
        yield Figure(f"{size / GB:g} GB up, {way}", *submit_folder(served, way, 2 * size), 600)
        compute(served, large.read_bytes())
        yield Figure(f"{size / GB:g} GB down, {way}", *fetch(served, way), 600)
        if not filecmp.cmp(large, served.scratch / f"fetched/{way}/large/out", shallow=False):
            raise SystemExit("the output came down changed")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peer", metavar="COMMAND")
    for name, amount in {"jobs": 1_000_000, "files": 10_000, "bytes": 1536 * MB}.items():
        parser.add_argument(f"--{name}", type=int, default=amount, help="0 leaves that part out")
    amounts, missed, wanted = vars(parser.parse_args()), [], float(MIN_JOBS_A_SECOND)
    os.sched_setaffinity(0, {LOAD_CPU})
    if amounts["peer"] and amounts["jobs"]:
        wanted = min(wanted, 2 * (theirs := peer_rate(amounts["peer"], amounts["jobs"])))
        print(f"{'create_work':41}{theirs:9,.0f} a second", flush=True)
    parts: dict[str, Callable[[Served, int], Iterator[Figure]]] = {
        "jobs": partial(many_jobs, rate=wanted),
        "files": many_files,
        "bytes": one_large_file,
    }
    for name in filter(amounts.get, parts):
        with serving("all") as served:
            served.add_app("load", [PLATFORM])
            for what, seconds, memory, limit, count in parts[name](served, amounts[name]):
                rate = f"{count / seconds:9,.0f} a second" if count else ""
                print(f"{what:22}{seconds:7.2f} s {memory / MB:5.0f} MB {rate}", flush=True)
                missed += [what] * (seconds > limit or memory > MAX_MEMORY)
            peak = served.web_memory("VmHWM")
            print(f"{'the server':32}{peak / MB:5.0f} MB")
            missed += ["the server's memory"] * (peak > MAX_MEMORY)
    sys.exit(f"over the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
