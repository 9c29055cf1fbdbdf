"""Loads a BOINC-protocol server on loopback with simulated hosts, and prints the figures as JSON.

Registration, which is not measured, gives each host its id and its first jobs. Then each call
reports the host's oldest jobs as successful, lists the rest, and asks for more. The server's
request_delay is ignored, so lift its limits and quotas. Nothing is downloaded.

Compare runs only when no_work_share is near 0 and jobs_per_rpc is near the number asked for: an
empty reply is cheap, and a server that revises its estimates sends more or fewer jobs.
"""

import argparse
import asyncio
import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench.load.connection import LoadError, endpoint
from bench.load.fleet import Fleet
from bench.load.hosts import RESOURCES, Host, create_account, find_scheduler

MAX_SECONDS = 3600
MAX_HOSTS = 1_000_000


async def new_hosts(args: argparse.Namespace, first: int) -> list[Host]:
    """Make hosts number `first` and up, spread evenly over the accounts and the mix."""
    indexes = range(first, args.hosts)
    accounts = {
        number: await create_account(args.master_url, number)
        for number in sorted({index % args.accounts for index in indexes})
    }
    return [
        Host(
            index,
            accounts[index % args.accounts],
            os.urandom(16).hex(),
            RESOURCES[index % len(RESOURCES)],
        )
        for index in indexes
    ]


async def run(args: argparse.Namespace) -> dict[str, Any]:
    scheduler = await find_scheduler(args.master_url)
    hosts = []
    if args.state and args.state.exists():
        hosts = [Host.from_json(saved) for saved in json.loads(args.state.read_text())]
    hosts += await new_hosts(args, len(hosts))
    fleet = Fleet(scheduler, hosts[: args.hosts], args)
    try:
        unregistered = [host for host in fleet.hosts if not host.hostid]
        await fleet.drive(unregistered, args.register_seconds, registering=True)
        if missing := sum(not host.hostid for host in unregistered):
            raise LoadError(f"{missing} hosts did not register: {dict(fleet.tally.errors)}")
        if args.warmup:
            await fleet.drive(fleet.hosts, args.warmup, registering=False)
        return await fleet.measure()
    finally:
        if args.state:
            args.state.write_text(json.dumps([asdict(host) for host in hosts]))


def bounded(low: int, high: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low} to {high}")
        return int(text)

    return integer


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )

    def number(flag: str, default: int, low: int, high: int, text: str) -> None:
        parser.add_argument(
            flag, type=bounded(low, high), default=default, metavar="N", help=f"{text} ({default})"
        )

    parser.add_argument("master_url")
    number("--seconds", 20, 1, MAX_SECONDS, "length of the measured phase")
    number("--warmup", 0, 0, MAX_SECONDS, "seconds of unmeasured load before it")
    number("--register-seconds", 120, 1, MAX_SECONDS, "time allowed for registration")
    number("--hosts", 2000, 1, MAX_HOSTS, "simulated hosts")
    number("--accounts", 50, 1, MAX_HOSTS, "accounts the hosts are spread over")
    number("--concurrency", 16, 1, 1000, "connections open at once")
    number("--jobs-per-rpc", 4, 0, 1000, "jobs to ask for in each RPC")
    number("--held", 4, 0, 10_000, "jobs each host keeps in progress")
    number("--tasks", 0, 0, 10**9, "with --held 0, end once this many are sent and reported")
    add = parser.add_argument
    add("--upload", action="store_true", help="upload 1 KiB for each output file before reporting")
    add("--state", type=Path, help="keep the fleet in this file, so later runs carry on with it")
    args = parser.parse_args()
    args.master_url = args.master_url.rstrip("/") + "/"
    endpoint(args.master_url)
    return args


def main() -> int:
    args = parse_args()
    try:
        report = asyncio.run(run(args))
    except LoadError as error:
        print(error, file=sys.stderr)
        return 1
    print(json.dumps(report, indent=2))
    return 0 if report["rpcs"] else 1


if __name__ == "__main__":
    sys.exit(main())
