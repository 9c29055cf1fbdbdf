"""Takes hosts in turn over a few connections, and counts what comes of it."""

import argparse
import asyncio
import re
import time
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from bench.load.connection import LoadError, http
from bench.load.hosts import Host, Job, value, wire
from bench.load.templates import UPLOAD, output_of


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)
    no_work_messages: Counter[str] = field(default_factory=Counter)
    jobs_by_resource: Counter[str] = field(default_factory=Counter)
    latencies: list[float] = field(default_factory=list)


class Fleet:
    def __init__(self, scheduler: str, hosts: list[Host], args: argparse.Namespace) -> None:
        self.scheduler = scheduler
        self.hosts = hosts
        self.args = args
        self.tally = Tally()
        self.seen = {job.name for host in hosts for job in host.jobs}
        self.duplicates = 0

    async def upload(self, job: Job) -> None:
        for output in job.outputs:
            signature = wire(output.signature + "\n" if output.signature else "")
            body = UPLOAD % (
                wire(output.name),
                signature,
                wire(output.max_nbytes),
                *output_of(job.name),
            )
            reply = (await http(output.url, body)).decode("latin-1")
            if value(reply, "status") != "0":
                raise LoadError(f"upload: {value(reply, 'message')[:80]}")
            self.tally.counts["uploads"] += 1

    async def rpc(self, host: Host, done: int, wanted: int) -> None:
        if self.args.upload:
            for job in host.jobs[:done]:
                await self.upload(job)
        request = host.request(done, wanted)
        started = time.perf_counter()
        reply = (await http(self.scheduler, request)).decode("latin-1")
        latency = time.perf_counter() - started
        if "</scheduler_reply>" not in reply:
            raise LoadError("incomplete scheduler reply")
        message = re.search(r"<message[^>]*>\s*([^<]{0,80})", reply)
        if "<project_is_down" in reply or not (host.hostid or "<hostid>" in reply):
            raise LoadError(f"refused: {message[1] if message else 'no reason given'}")
        hostid = host.hostid
        try:
            jobs, acks = host.accept(reply)
        except KeyError, ValueError:
            raise LoadError("inconsistent scheduler reply") from None

        tally = self.tally
        tally.latencies.append(latency)
        tally.counts.update(
            rpcs=1,
            jobs=len(jobs),
            acks=acks,
            unacked=max(0, done - acks),
            request_bytes=len(request),
            reply_bytes=len(reply),
            new_hostids=hostid not in (0, host.hostid),
        )
        if wanted and not jobs:
            tally.no_work_messages[message[1] if message else ""] += 1
        for job in jobs:
            tally.jobs_by_resource[host.versions[job.version].resource] += 1
            self.duplicates += job.name in self.seen
            self.seen.add(job.name)
            if all(job.name != other.name for other in host.jobs):
                host.jobs.append(job)

    async def drive(self, hosts: Iterable[Host], seconds: float, *, registering: bool) -> None:
        """Take the hosts in turn until time is up, or until all are registered."""
        queue = deque(hosts)
        deadline = time.monotonic() + seconds
        held, wanted = self.args.held, self.args.jobs_per_rpc

        async def connection() -> None:
            while queue and time.monotonic() < deadline:
                host = queue.popleft()
                if 0 < self.args.tasks <= self.tally.counts["jobs"] and not host.jobs:
                    continue
                try:
                    if registering:
                        await self.rpc(host, 0, max(held + wanted, len(host.resources)))
                    else:
                        await self.rpc(host, max(0, len(host.jobs) - held), wanted)
                except LoadError as error:
                    self.tally.errors[str(error)] += 1
                    await asyncio.sleep(0.05)
                if not (registering and host.hostid):
                    queue.append(host)

        await asyncio.gather(*(connection() for _ in range(self.args.concurrency)))

    async def measure(self) -> dict[str, Any]:
        self.tally = tally = Tally()
        started, own_cpu = time.monotonic(), time.process_time()
        await self.drive(self.hosts, self.args.seconds, registering=False)
        elapsed, own_cpu = time.monotonic() - started, time.process_time() - own_cpu

        counts, latencies = tally.counts, sorted(tally.latencies)

        def per(amount: float, count: float) -> float | None:
            return round(amount / count, 3) if count else None

        def percentile(share: float) -> float | None:
            return round(1000 * latencies[int(share * len(latencies))], 1) if latencies else None

        rpcs = counts["rpcs"]
        return {
            "hosts": len(self.hosts),
            "concurrency": self.args.concurrency,
            "seconds": round(elapsed, 2),
            "rpcs": rpcs,
            "rpcs_per_s": per(rpcs, elapsed),
            "jobs_dispatched": counts["jobs"],
            "jobs_dispatched_per_s": per(counts["jobs"], elapsed),
            "reports_acked": counts["acks"],
            "reports_acked_per_s": per(counts["acks"], elapsed),
            "reports_not_acked": counts["unacked"],
            "uploads_per_s": per(counts["uploads"], elapsed),
            "jobs_per_rpc": per(counts["jobs"], rpcs),
            "jobs_by_resource": tally.jobs_by_resource,
            "no_work_share": per(tally.no_work_messages.total(), rpcs),
            "no_work_messages": dict(tally.no_work_messages.most_common(5)),
            "latency_p50_ms": percentile(0.5),
            "latency_p99_ms": percentile(0.99),
            "errors": tally.errors,
            "duplicate_task_names": self.duplicates,
            "host_ids_replaced": counts["new_hostids"],
            "mean_request_bytes": per(counts["request_bytes"], rpcs),
            "mean_reply_bytes": per(counts["reply_bytes"], rpcs),
            "generator_cpu_share": per(own_cpu, elapsed),
        }
