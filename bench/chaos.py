"""Runs a batch on four nodes through kills and outages, then audits it. Linux, as root.

It needs nginx and SeaweedFS's `weed`, and exits non-zero if anything is wrong, or if service
is back later than --back-within after the database.
"""

import argparse
import asyncio
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import httpx
from sqlalchemy import Row, text

from bench.careless_fleet import CarelessFleet, answer
from bench.deployment import Deployment
from bench.neighbours import eventually, frozen
from minga.db.engine import open_engine
from minga.errors import UnavailableError
from minga.protocol.names import TaskKey
from minga.sdk.transport import patiently
from minga.simulation.client import SimulatedClient, create_account
from minga.simulation.messages import Machine

OUTAGES = ["storage", "nodes' disk", "database's disk"]
PATIENCE = 300
_TASKS = """
    SELECT job_id, attempt, host_id, exit_status, CAST(tasks.state AS text), md5,
        (SELECT count(*) FROM grants WHERE (job_id, attempt) = (tasks.job_id, tasks.attempt))
            AS grants, CAST(jobs.name AS integer) AS job
    FROM tasks JOIN jobs ON jobs.id = job_id LEFT JOIN outputs USING (job_id, attempt)
    LEFT JOIN files ON files.id = file_id
"""


class Chaos:
    def __init__(self, site: Deployment, scratch: Path, args: argparse.Namespace) -> None:
        self.site, self.scratch, self.args = site, scratch, args
        self.chance = random.Random(args.seed)
        self.recoveries: list[float] = []
        self.reports_during: dict[str, int] = {}
        patiently(site.project.status, PATIENCE)
        (version := scratch / "app/1.0/x86_64-pc-linux-gnu").mkdir(parents=True)
        (version / "program").write_text("API_VERSION_7.20.5")
        (scratch / "app/app.toml").write_text('name = "chaos"\ninputs = []')
        site.project.add_app(scratch / "app", site.folder.signing_key)
        self.fleet = CarelessFleet(site.url, 16, 12, args.seed)
        self.probe = SimulatedClient(site.url, create_account(site.url, "p", "p@a.org"), Machine())
        self.probe.call()

    def done(self) -> int:
        return patiently(self.site.project.status, PATIENCE).jobs.done

    def submit(self, first: int, end: int) -> None:
        jobs = [{"name": number, "args": number} for number in range(first, end)]
        patiently(partial(self.site.project.submit, "chaos", jobs, "b"), PATIENCE)

    def run(self) -> Counter[str]:
        """Each fault comes at a random point in its own share of the jobs, while more are sent."""
        args, kinds = self.args, ["database", "web", "duties"]
        faults = OUTAGES + [kinds[number % len(kinds)] for number in range(args.kills)]
        self.chance.shuffle(faults)
        shares = len(faults) + 1
        bounds = list(pairwise(args.jobs * share // shares for share in range(shares + 1)))
        self.submit(*bounds[0])
        with self.fleet.working(), ThreadPoolExecutor(1) as pool:
            for fault, (now, following) in zip(faults, pairwise(bounds), strict=True):
                self.wait_for(self.chance.randrange(*now))
                submitting = pool.submit(self.submit, *following)
                time.sleep(self.chance.uniform(0, 0.5))
                print(f"{now[0]:9,} jobs: {fault}", file=sys.stderr)
                self.strike(fault)
                submitting.result()
            self.wait_for(args.jobs)
        return Counter(faults)

    def wait_for(self, done: int) -> None:
        eventually(lambda: self.done() >= done, PATIENCE, 0.2)

    def strike(self, fault: str) -> None:
        site, seconds = self.site, self.args.outage
        match fault:
            case "web" | "duties":
                self.chance.choice([node for node in site.nodes if node.role == fault]).kill()
            case "storage":
                with frozen(site.storage.pid):
                    self.wait_out(fault)
            case "nodes' disk":
                with site.nodes_disk.full():
                    self.wait_out(fault)
            case "database's disk":
                with site.database_disk.full():
                    self.wait_out(fault)
                self.recover()
            case _:
                site.kill_database()
                time.sleep(self.chance.uniform(0, seconds / 4))
                self.recover()

    def wait_out(self, outage: str) -> None:
        before = len(self.fleet.reported)
        time.sleep(self.args.outage)
        self.reports_during[outage] = len(self.fleet.reported) - before

    def recover(self) -> None:
        """Service is back once each web node answers a call, a task goes out and a job ends."""
        self.site.start_database()
        started, done, sent = time.monotonic(), self.done(), len(self.fleet.sent_to)
        for port in self.site.web_ports:
            eventually(partial(self.is_scheduling, port), PATIENCE, 0.1)

        def has_gone_on() -> bool:
            with suppress(UnavailableError):
                jobs = self.site.project.status().jobs
                has_sent = len(self.fleet.sent_to) > sent or not jobs.waiting
                return has_sent and jobs.done >= min(done + 1, self.args.jobs)
            return False

        eventually(has_gone_on, PATIENCE, 0.1)
        self.recoveries.append(time.monotonic() - started)

    def is_scheduling(self, port: int) -> bool:
        self.probe.scheduler_url = f"http://127.0.0.1:{port}/scheduler"
        with suppress(httpx.HTTPError):
            return bool(self.probe.call()["userid"])
        return False

    async def tasks(self) -> dict[TaskKey, Row[Any]]:
        async with open_engine(self.site.folder) as engine, engine.connect() as connection:
            return {TaskKey(*row[:2]): row for row in await connection.execute(text(_TASKS))}

    def audit(self) -> dict[str, int]:
        """How many things are wrong, of each kind."""
        site, fleet, fetched = self.site, self.fleet, self.scratch / "fetched"
        patiently(lambda: site.project.batch("b").fetch(fetched), PATIENCE)
        tasks, logs = asyncio.run(self.tasks()), site.logs()
        check = [sys.executable, "-m", "minga", "check", "--json"]
        checked = subprocess.run(check, cwd=site.folder.root, stdout=subprocess.PIPE).stdout
        if self.args.logs:
            self.args.logs.write_text(logs)
        return {
            "wrong outputs": sum(
                (fetched / str(job) / "out").read_bytes() != answer(job)
                for job in range(self.args.jobs)
            ),
            "reports lost": sum(tasks[k].exit_status != v for k, v in fleet.reported.items()),
            "uploads lost": sum(tasks[k].md5 != v for k, v in fleet.uploaded.items()),
            "tasks sent twice": sum({tasks[k].host_id} != v for k, v in fleet.sent_to.items()),
            "wrong credit": sum(t.grants != (t.state == "valid") for t in tasks.values()),
            "deadlocks": logs.count("deadlock detected"),
            "tracebacks": logs.count("Traceback"),
        } | {each["invariant"]: each["violations"] for each in json.loads(checked)["invariants"]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--outage", type=float, default=20, help="seconds of each")
    parser.add_argument("--back-within", type=float, default=10, help="seconds")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--logs", type=Path, help="a file for the nodes' and the database's logs")
    args, started = parser.parse_args(), time.monotonic()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="minga-chaos-")))
        chaos = Chaos(Deployment(stack, scratch), scratch, args)
        faults = chaos.run()
        wrong = {what: count for what, count in chaos.audit().items() if count}
    report = {
        "faults": faults,
        "reports": len(chaos.fleet.reported),
        "reports_during": chaos.reports_during,
        "uploads": len(chaos.fleet.uploaded),
        "median_back_after_s": round(median(chaos.recoveries), 1),
        "slowest_back_after_s": round(max(chaos.recoveries), 1),
        "seconds": round(time.monotonic() - started),
        "wrong": wrong,
    }
    print(json.dumps(report, indent=2))
    return 1 if wrong or max(chaos.recoveries) > args.back_within else 0


if __name__ == "__main__":
    sys.exit(main())
