"""Measures dispatch as a project grows from empty to 1,000,000 hosts and 10,000,000 waiting jobs.

Then come a soak, half of it under a long transaction, and a burst of connections. The project takes
turns on CPU 0 with a small one. Each is frozen in the other's turn, so PostgreSQL's vacuuming and
checkpoints fall in its own. No duty runs. Linux only; it takes about 45 minutes and 15 GB of disk.
"""

import argparse
import asyncio
import gc
import hashlib
import os
import resource
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean

from bench.dispatch import MAX_WEB_MB, add_app, add_jobs, long_transaction, require_sound, survey
from bench.load.fleet import Fleet, Tally
from bench.load.hosts import RESOURCES, Host
from bench.neighbours import frozen
from bench.plot import plot
from bench.serving import LOAD_CPU, Served, serving
from minga.units import MB

LEAST_RATIO, MOST_GROWTH = 0.8, 1.1
SMALL_HOSTS, SMALL_JOBS, A_SUBMISSION = 2000, 400_000, 1_000_000
TURN, SMALL_TURN = 25, 5
_OWNER = "n / 3 + 2"
_ADD_HOSTS = f"""
    INSERT INTO volunteers (id, email, name, password_hash, account_key, weak_key, cpid)
    OVERRIDING SYSTEM VALUE
    SELECT v, v || '@example.org', 'v', '', md5('a' || v), md5('w' || v), md5('c' || v)
    FROM (SELECT DISTINCT {_OWNER} FROM generate_series({{first}}, {{last}}) n) owners(v)
    ON CONFLICT DO NOTHING;

    INSERT INTO hosts (id, volunteer_id, cpid, is_trusted, seqno, seen_at) OVERRIDING SYSTEM VALUE
    SELECT n, {_OWNER}, md5('h' || n), false, 0, now() - interval '99 days'
    FROM generate_series({{first}}, {{last}}) n;

    INSERT INTO host_profiles
    SELECT n, COALESCE((SELECT profile FROM host_profiles WHERE host_id = 1), '0')
    FROM generate_series({{first}}, {{last}}) n
"""


def _md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()


class Side:
    """A project, and the hosts that call it."""

    def __init__(self, served: Served) -> None:
        self.served, self.hosts, self.jobs = served, 0, 0
        self.rates: list[float] = []
        """Calls a second, in each turn."""
        self.stages: list[tuple[str, int]] = []
        habits = argparse.Namespace(upload=False, held=4, jobs_per_rpc=4, tasks=0, concurrency=16)
        self.fleet = Fleet(f"{served.folder.settings.url}scheduler", [], habits)
        add_app(served)

    def grow(self, hosts: int, jobs: int, calling: int) -> None:
        """Those that call are spread evenly over the new hosts, which are written in SQL."""
        while self.jobs < jobs:
            add_jobs(self.served, count := min(jobs - self.jobs, A_SUBMISSION))
            self.jobs += count
        ids = range(self.hosts + 1, hosts + 1)
        self.served.execute(*_ADD_HOSTS.format(first=ids[0], last=ids[-1]).split(";"))
        self.hosts, wanted = hosts, calling - len(self.fleet.hosts)
        new = [
            Host(
                index,
                _md5(f"a{n // 3 + 2}"),
                _md5(f"h{n}"),
                RESOURCES[index % len(RESOURCES)],
                n,
                1,
            )
            for index, n in enumerate(ids[:: max(1, len(ids) // wanted)][:wanted])
        ]
        asyncio.run(self.fleet.drive(new, 3600, registering=True))
        self.fleet.hosts += new
        survey(self.served)

    def turn(self, seconds: float) -> None:
        """The next turn goes on with the hosts that have waited longest."""
        self.fleet.args.seconds = seconds
        report = require_sound(asyncio.run(self.fleet.measure()), 4)
        passed = report["rpcs"] % len(hosts := self.fleet.hosts)
        self.fleet.hosts = hosts[passed:] + hosts[:passed]
        self.rates.append(report["rpcs_per_s"])

    def pids(self) -> tuple[int, int]:
        postmaster = (self.served.folder.database / "data/postmaster.pid").read_text().split()[0]
        return self.served.pid, int(postmaster)


def compare(what: str, large: Side, small: Side, turns: int, seconds: float) -> list[str]:
    """Return what missed its target."""
    large.stages.append((what, len(large.rates)))
    for _ in range(turns):
        with frozen(*small.pids()):
            large.turn(seconds)
        with frozen(*large.pids()):
            small.turn(SMALL_TURN)
    ours, theirs = (fmean(side.rates[-turns:]) for side in (large, small))
    memory = large.served.web_memory("VmRSS") / MB
    print(f"{what:44}{ours:6.0f}{theirs:6.0f}{ours / theirs:7.2f}{memory:6.0f} MB", flush=True)
    return [what] * (ours / theirs < LEAST_RATIO or memory > MAX_WEB_MB)


def burst(side: Side, connections: int) -> list[str]:
    """Each brings 4 reports, and must have them acknowledged and kept."""
    fleet, reported = side.fleet, "SELECT count(reported_at) FROM tasks"
    before, fleet.tally = side.served.execute(reported), Tally()

    async def all_at_once() -> list[BaseException | None]:
        calls = (fleet.rpc(host, 4, 4) for host in fleet.hosts[:connections])
        return await asyncio.gather(*calls, return_exceptions=True)

    started = time.perf_counter()
    failed = sum(map(bool, asyncio.run(all_at_once())))
    seconds, acknowledged = time.perf_counter() - started, fleet.tally.counts["acks"]
    kept, peak = side.served.execute(reported) - before, side.served.web_memory("VmHWM") / MB
    print(
        f"A burst of {connections:,} took {seconds:.1f} s and {peak:.0f} MB: {failed} failed, "
        f"{acknowledged:,} reports acknowledged, {kept:,} kept, "
        f"{fleet.tally.no_work_messages.total():,} calls given no work"
    )
    return ["the burst"] * (failed > 0 or not acknowledged == kept == 4 * connections)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=1_000_000, help="a twentieth of them call")
    parser.add_argument("--minutes", type=int, default=20, help="of the soak")
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    args, missed, memory = parser.parse_args(), [], []
    os.sched_setaffinity(0, {LOAD_CPU})
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Going through the fleet's objects would stall the load.
    gc.set_threshold(10_000, 10, 10**9)
    with serving() as one, serving() as other:
        large, small = Side(one), Side(other)
        small.grow(SMALL_HOSTS, SMALL_JOBS, SMALL_HOSTS)
        print(f"{'Calls a second':44}{'large':>6}{'small':>6}{'ratio':>7}")
        for hosts in (SMALL_HOSTS, args.hosts // 10, args.hosts):
            jobs = max(10 * hosts, SMALL_JOBS // 4)
            large.grow(hosts, jobs, max(hosts // 20, len(large.fleet.hosts) + SMALL_HOSTS))
            missed += compare(f"{hosts:,} hosts, {jobs:,} jobs", large, small, 4, SMALL_TURN)
        quarter = round(args.minutes * 15 / TURN)
        for what, setting in (
            ("soak", nullcontext()),
            ("long transaction", long_transaction(one.folder)),
        ):
            with setting:
                for half in (1, 2):
                    missed += compare(f"{what}, part {half}", large, small, quarter, TURN)
                    memory.append(one.web_memory("VmRSS"))
        if args.plot:
            rates = {"The growing project": large.rates, "The small project": small.rates}
            args.plot.write_text(plot(rates, large.stages))
        missed += ["memory"] * (memory[-1] > MOST_GROWTH * memory[0])
        missed += burst(large, min(5000, len(large.fleet.hosts)))
    sys.exit(f"missed the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
