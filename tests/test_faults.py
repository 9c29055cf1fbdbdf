"""Several web and duty processes under load, while replies are lost and processes are killed."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from bench.careless_fleet import CarelessFleet, answer
from bench.neighbours import NGINX, WEED, free_port
from minga import MingaError, Project
from minga.errors import UnavailableError
from minga.project_folder import ProjectFolder
from minga.sdk.transport import patiently
from tests.support.processes import NO_LIMITS, Commands, require, workers
from tests.support.server import write_app

JOBS = 400


def test_four_nodes_outlast_kills_outages_and_full_disks():
    require(NGINX and WEED and os.geteuid() == 0, "needs root, nginx and SeaweedFS's weed")
    options = ["--jobs=500", "--kills=3", "--outage=3", "--back-within=inf"]
    command = [sys.executable, "-m", "bench.chaos", *options]
    outcome = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    report = json.loads(outcome.stdout)
    assert (report["wrong"], len(report["faults"])) == ({}, 6)
    assert report["uploads"] >= 1000


def steer(project, chance):
    """Changes that rewrite lanes, and a batch that comes and goes, while hosts are calling."""
    with suppress(UnavailableError):
        project.set("batch", "upper-1", {"weight": chance.randint(1, 5)})
        project.submit("upper", [{"args": 1}] * 5, broadcast=chance.random() < 0.3).cancel()
    with suppress(MingaError):
        project.set("job", f"upper-1/{chance.randrange(JOBS)}", {"priority": 1})


def kill(up, chance):
    with suppress(ProcessLookupError, FileNotFoundError, IndexError):
        os.kill(chance.choice(workers(up)), signal.SIGKILL)


def crash_database(folder):
    """PostgreSQL then stops as it does in a crash, and recovers from its log."""
    with suppress(ProcessLookupError, FileNotFoundError):
        pid = (folder.database / "data/postmaster.pid").read_text().split()[0]
        os.kill(int(pid), signal.SIGQUIT)


def test_steering_and_the_supervisor_lose_nothing_through_kills(tmp_path):
    url = f"http://127.0.0.1:{free_port()}/"
    minga, folder = Commands(tmp_path / "project", **NO_LIMITS), ProjectFolder(tmp_path / "project")
    minga("init", folder.root, "--url", url)
    project, chance = Project(url, folder.admin_token.read_text()), random.Random(7)

    with ExitStack() as stack:
        log = stack.enter_context((tmp_path / "log").open("a"))
        ups = [
            stack.enter_context(minga.up("--role", role, "--workers", "2", stderr=log))
            for role in ("web", "duties")
        ]
        patiently(project.status)
        toml = "inputs = []\nhomogeneous_version = true"
        project.add_app(write_app(tmp_path / "app", toml=toml), folder.signing_key)
        batch = project.submit("upper", ({"name": n, "args": n} for n in range(JOBS)))
        fleet, kills, give_up_at = CarelessFleet(url, 16, 2, 7), 0, time.monotonic() + 180
        with fleet.working():
            while (ended := patiently(batch.status).jobs.ended) < JOBS:
                assert time.monotonic() < give_up_at
                time.sleep(0.1)
                steer(project, chance)
                if ended > (kills + 1) * JOBS / 10:
                    kills += 1
                    kill(ups[kills % 2], chance) if kills % 4 else crash_database(folder)

        assert kills >= 4
        patiently(lambda: batch.fetch(tmp_path / "out"))
        assert all((tmp_path / f"out/{n}/out").read_bytes() == answer(n) for n in range(JOBS))
        assert all(len(hosts) == 1 for hosts in fleet.sent_to.values())
        minga("check")

    assert "deadlock" not in (folder.database / "postgres.log").read_text()
    assert "Traceback" not in (tmp_path / "log").read_text()
