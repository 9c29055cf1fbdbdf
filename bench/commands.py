"""Times the commands and API calls on a project of any size, once each. Linux only.

The server side runs on CPU 0, and each command on CPU 1. Times include the command's start.
"""

import argparse
import os
import shlex
import sys
import time

import httpx

from bench.bulk import minga
from bench.large_project import BATCHES, fill
from bench.serving import LOAD_CPU, Served, serving, wait_for_quiet
from minga.units import MB

MAX_COMMAND_SECONDS, MAX_CALL_SECONDS = 2.0, 1.0
CALLS = """
    status status?batch=batch-1 batch/id?batch=batch-1 batches jobs?batch=batch-1
    results?batch=batch-1 reopened?batch=batch-1 job?name=batch-1/job2 failures?batch=batch-1
    why/job?name=batch-1/job{waiting_job} why/batch?batch=batch-1 why/host/77 apps/load
    apps/load/backlog versions key plan-classes submitters tokens reports/usage
    reports/usage?batch=batch-1 reports/efficiency reports/memory reports/estimates reports/time
    reports/versions reports/credit alarms metrics hosts recalls duties teams/1/name
"""
QUICK = """
    --version; status; status batch-1; failures batch-1; job job2; why job job{waiting_job};
    why host 77; why credit job2; backlog load; duties; alarms; plan-class list; app list;
    app versions; recall list; submitter list; token list; report time; report efficiency;
    report memory; report estimates; report versions; report credit; report usage;
    app new words; app add words; app beta words 1.0; app promote words 1.0;
    submit words words/sample.txt --batch few; app deprecate words 1.0; key rotate;
    stage-file words/sample.txt; pause batch-1; resume batch-1; set batch batch-1 weight=2;
    set job job{waiting_job} priority=1; set host 77 venue=work; set app load weight=2;
    set volunteer v77@example.org team=Andes; set preferences v77@example.org max_cpus=4;
    host trust 77; host untrust 77; host reset 77; submitter add v77@example.org --app load;
    token create v77@example.org; token revoke 2; password-link v77@example.org;
    submitter remove v77@example.org; recall host 77 --dry-run; recall host 77; recall lift 1;
    recall volunteer v77@example.org --dry-run; export batch-7 7.csv; retry batch-7;
    cancel batch-{last_batch}; retire batch-8; maintenance on
"""
GROWING = """
    maintenance off; host list; export batch-1 1.csv; recall host 1 --dry-run;
    recall version load/1.0 --dry-run; retry batch-1; cancel batch-1; retire batch-1;
    run fleet; run alarms; run census; run scales; run hurry; run release; run brake; run feeder;
    run deadlines; backup backup; restore backup restored
"""
"""These read or rewrite a large share of the project."""


def time_calls(served: Served, calls: str) -> list[str]:
    """Return those that are too slow."""
    token = {"authorization": f"Bearer {served.folder.admin_token.read_text().strip()}"}
    url, slow = f"{served.folder.settings.url}api/", []
    with httpx.Client(base_url=url, headers=token, trust_env=False, timeout=600) as api:
        for call in calls.split():
            started = time.perf_counter()
            api.get(call).raise_for_status()
            seconds = time.perf_counter() - started
            print(f"api/{call:46}{seconds:7.2f} s", flush=True)
            slow += [call] * (seconds > MAX_CALL_SECONDS)
    return slow


def time_commands(served: Served, commands: str) -> list[str]:
    """Return those that are too slow to be called quick."""
    slow = []
    for command in map(str.strip, commands.split(";")):
        seconds, memory = minga(served, *shlex.split(command))
        print(f"{command:50}{seconds:7.2f} s {memory / MB:5.0f} MB", flush=True)
        slow += [command] * (seconds > MAX_COMMAND_SECONDS)
    return slow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=1_000_000, help="with 10 tasks for each")
    hosts = parser.parse_args().hosts
    names = {"waiting_job": 6 * hosts, "last_batch": BATCHES}
    os.sched_setaffinity(0, {LOAD_CPU})
    with serving() as served:
        fill(served, hosts)
        minga(served, "run", "figures")
        wait_for_quiet()
        missed = time_calls(served, CALLS.format(**names))
        missed += time_commands(served, QUICK.format(**names))
        time_commands(served, GROWING)
    sys.exit(f"over the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
