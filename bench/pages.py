"""Times every page of a project with a million hosts and ten million tasks. Linux only.

It also measures the duties that work out the pages' figures, and the statistics export. The server
side runs on CPU 0. It takes about 15 minutes and 10 GB of disk.
"""

import argparse
import os
import sys
import time
from statistics import median

import httpx
from lxml import html

from bench.bulk import minga
from bench.large_project import BATCHES, fill
from bench.serving import LOAD_CPU, Served, serving, wait_for_quiet
from minga.units import MB

MAX_SECONDS, MAX_EXPORT_MEMORY = 0.2, 150 * MB
PAGES = """
    ./ status news terms join login forgot stats/ leaders leaders?of=team&by=credit leaders?of=host
    volunteers/1 volunteers/77 hosts/4 teams teams?q=team teams/1 teams/3
    account account/hosts account/hosts/1 account/tasks account/tasks/2/0 account/preferences
    account/computing account/settings
    admin admin?days=30 admin/batches admin/batches?only_open=true admin/batches/1
    admin/batches/1?listing=failed admin/batches/1?listing=open admin/batches/7
    admin/batches/{last_batch} admin/jobs/2 admin/jobs/2/0 admin/jobs/{waiting_job} admin/submit
    admin/apps admin/apps/load admin/plan-classes admin/hosts admin/hosts/1 admin/hosts/77
    admin/recalls admin/people admin/people/1 admin/tokens admin/news admin/site admin/audit
    admin/search?q=job77 admin/search?q=77 admin/search?q=b admin/search?q=v
    admin/reports/time admin/reports/versions admin/reports/credit admin/reports/efficiency
    admin/reports/memory admin/reports/estimates admin/reports/usage
    server_status.php?xml=1 show_user.php?format=xml&userid=77 team_lookup.php?team_name=team
    notices.php get_project_config.php
"""
DOWNLOADS = "account/data.json admin/batches/1/jobs.csv"


def logged_in(served: Served) -> httpx.Client:
    browser = httpx.Client(base_url=served.folder.settings.url, trust_env=False, timeout=600)
    form = html.fromstring(browser.get("login").text).forms[0]
    given = {"email": served.admin.email, "password": served.admin.password}
    browser.post("login", data=dict(form.form_values()) | given)
    return browser


def time_pages(served: Served, hosts: int) -> list[str]:
    """Return those that are too slow."""
    browser, slow = logged_in(served), []
    print(f"{'ms':44}{'first':>7}{'median':>7}")
    for page in PAGES.format(last_batch=BATCHES, waiting_job=6 * hosts).split():
        times = []
        for _ in range(7):
            started = time.perf_counter()
            browser.get(page).raise_for_status()
            times.append(time.perf_counter() - started)
        print(f"{page:44}{1000 * times[0]:7.0f}{1000 * median(times):7.0f}", flush=True)
        slow += [page] * (median(times) > MAX_SECONDS)
    return slow


def time_downloads(served: Served) -> None:
    browser = logged_in(served)
    for address in DOWNLOADS.split():
        started = time.perf_counter()
        with browser.stream("GET", address) as reply:
            size = sum(map(len, reply.raise_for_status().iter_bytes())) / MB
        seconds, peak = time.perf_counter() - started, served.web_memory("VmHWM") / MB
        print(
            f"{address:36}{seconds:7.1f} s for {size:4.0f} MB; web peak {peak:.0f} MB", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=1_000_000)
    hosts = parser.parse_args().hosts
    os.sched_setaffinity(0, {LOAD_CPU})
    with serving() as served:
        fill(served, hosts)
        missed = []
        for duty in ("figures", "history", "statistics"):
            seconds, memory = minga(served, "run", duty)
            print(f"minga run {duty:12}{seconds:7.1f} s {memory / MB:5.0f} MB", flush=True)
            missed += [duty] * (memory > MAX_EXPORT_MEMORY)
        wait_for_quiet()
        missed += time_pages(served, hosts)
        time_downloads(served)
    sys.exit(f"over the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
