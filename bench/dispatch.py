"""Measures scheduler calls a second on one core, beside a BOINC server if one is given.

Minga, PostgreSQL included, runs on CPU 0 and the load generator on CPU 1. Pin the BOINC server to
CPU 0 as well. The servers take turns, and each figure is the median of its rounds. Linux only.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median
from typing import Any

from sqlalchemy import text

from bench.neighbours import frozen
from bench.serving import LOAD_CPU, Served, pinned, run_load, serving, wait_for_quiet
from minga.db.engine import open_engine
from minga.project_folder import ProjectFolder
from minga.units import MB

TARGET_RATIO = {1: 2.5, 4: 3.0, 20: 3.0}
MAX_WEB_MB = 200
PLATFORMS = ("x86_64-pc-linux-gnu", "windows_x86_64")
PLAN_CLASSES = ("", "__cuda", "__opencl_ati")

Report = dict[str, Any]


def add_app(served: Served) -> None:
    versions = [platform + plan for platform in PLATFORMS for plan in PLAN_CLASSES]
    served.add_app("load", versions, '[job]\nflops = 1.8e13\ndeadline = "7 days"')


def add_jobs(served: Served, jobs: int) -> None:
    (shared_input := served.scratch / "input").write_bytes(bytes(1024))
    served.project.submit("load", ({"in": shared_input} for _ in range(jobs)), "load")


def survey(served: Served) -> None:
    """Once hosts have called, this gives each batch its horizon."""
    subprocess.check_output(pinned(LOAD_CPU, "-m", "minga", "run", "fleet"), cwd=served.folder.root)


@contextmanager
def long_transaction(folder: ProjectFolder) -> Iterator[None]:
    """Hold a snapshot, as a backup does, so that PostgreSQL can remove no dead row."""
    began, end = threading.Event(), threading.Event()

    async def hold() -> None:
        async with open_engine(folder) as engine, engine.connect() as connection:
            await connection.execution_options(isolation_level="REPEATABLE READ")
            await connection.execute(text("SELECT pg_current_xact_id(), count(*) FROM hosts"))
            began.set()
            await asyncio.to_thread(end.wait)

    holder = threading.Thread(target=asyncio.run, args=[hold()])
    holder.start()
    try:
        if not began.wait(30):
            raise SystemExit("could not open the long transaction")
        yield
    finally:
        end.set()
        holder.join()


def take_turn(url: str, state: Path, args: argparse.Namespace) -> Report:
    wait_for_quiet()
    fleet = f"--hosts={args.hosts}", f"--seconds={args.seconds}", f"--jobs-per-rpc={args.tasks}"
    return require_sound(run_load(url, state, *fleet, "--warmup=2"), args.tasks)


def require_sound(report: Report, tasks: int) -> Report:
    if (
        report["errors"]
        or report["duplicate_task_names"]
        or report["reports_not_acked"]
        or report["no_work_share"] > 0.01
        or abs(report["jobs_per_rpc"] / tasks - 1) > 0.05
    ):
        raise SystemExit(f"the run does not count:\n{json.dumps(report, indent=2)}")
    return report


def summary(rounds: list[Report]) -> Report:
    return {
        "calls_per_s": round(median(each["rpcs_per_s"] for each in rounds)),
        "rounds": [round(each["rpcs_per_s"]) for each in rounds],
        "p50_ms": median(each["latency_p50_ms"] for each in rounds),
        "p99_ms": median(each["latency_p99_ms"] for each in rounds),
    }


def measure(args: argparse.Namespace) -> Report:
    runs: dict[str, list[Report]] = {}
    with serving() as served:
        add_app(served)
        add_jobs(served, args.jobs)
        scratch, folder = served.scratch, served.folder

        def own_turn() -> Report:
            # The peer's feeder polls without a pause, and would take part of the core.
            with frozen(*args.feeder):
                return take_turn(folder.settings.url, scratch / "minga.json", args)

        own_turn()
        survey(served)
        if args.peer:
            take_turn(args.peer, scratch / "peer.json", args)
        for name, setting in (
            ("minga", nullcontext()),
            ("minga_long_transaction", long_transaction(folder)),
        ):
            with setting:
                for _ in range(args.rounds):
                    runs.setdefault(name, []).append(own_turn())
                    if args.peer:
                        report = take_turn(args.peer, scratch / "peer.json", args)
                        runs.setdefault("peer", []).append(report)
        web_mb = served.web_memory("VmHWM") / MB
    result: Report = {name: summary(rounds) for name, rounds in runs.items()}
    misses = [f"a web process took {web_mb:.0f} MB"] if web_mb >= MAX_WEB_MB else []
    for name in ("minga", "minga_long_transaction") if args.peer else ():
        ratio = result[name]["calls_per_s"] / result["peer"]["calls_per_s"]
        result[name]["ratio"] = round(ratio, 2)
        if ratio < TARGET_RATIO.get(args.tasks, 0):
            misses.append(f"{name} is {ratio:.2f} times the peer")
    if args.peer and result["minga"]["p99_ms"] >= result["peer"]["p99_ms"]:
        misses.append("the p99 is no lower than the peer's")
    return result | {"tasks_a_call": args.tasks, "web_peak_mb": round(web_mb), "misses": misses}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="URL", help="master URL of a BOINC server on loopback")
    parser.add_argument("--feeder", type=int, nargs=1, default=[], metavar="PID", help="the peer's")
    parser.add_argument("--tasks", type=int, default=4, help="reported and fetched in each call")
    parser.add_argument("--hosts", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=400_000, help="waiting at the start")
    parser.add_argument("--seconds", type=int, default=10, help="of each round")
    parser.add_argument("--rounds", type=int, default=3)
    result = measure(parser.parse_args())
    print(json.dumps(result, indent=2))
    return 1 if result["misses"] else 0


if __name__ == "__main__":
    sys.exit(main())
