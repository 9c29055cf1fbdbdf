"""Two web and two duty processes under load, while replies are lost and processes are killed."""

import os
import random
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest

from minga import MingaError, Project
from minga.errors import UnavailableError
from minga.project_folder import ProjectFolder
from minga.sdk.transport import patiently
from minga.simulation.client import SimulatedClient, create_account
from minga.simulation.messages import Finished, Machine
from tests.support.processes import NO_LIMITS, Commands, free_port, workers
from tests.support.server import write_app

JOBS = int(os.environ.get("FAULT_TEST_JOBS", 600))


class Fleet:
    def __init__(self):
        self.stop = threading.Event()
        self.sent_to = defaultdict(set)
        self.acknowledged = set()

    def work(self, client, seed):
        chance = random.Random(seed)
        while not self.stop.is_set():
            try:
                self._step(client, chance)
            except httpx.TransportError, MingaError:
                time.sleep(0.05)

    def _step(self, client, chance):
        for task in list(client.held.values()):
            if chance.random() < 0.02:
                client.finish(Finished(task, exit_status=1, state=3), {})
            else:
                answer = task.command_line.split()[0] if chance.random() > 0.03 else task.name
                client.finish(Finished(task), {"out": answer.encode()})
        request = client.request(cpu=2)
        for _ in range(chance.choice([1, 1, 1, 2])):
            reply = client.send(request)
            self.acknowledged.update(reply.acknowledged)
            for task in reply.tasks:
                self.sent_to[task.name].add(client.host_id)
        if chance.random() > 0.1:
            client.accept(reply)
        if not reply.tasks:
            time.sleep(0.1)


def steer(project, chance):
    """Changes that rewrite lanes, and a batch that comes and goes, while hosts are calling."""
    with suppress(UnavailableError):
        project.set("batch", "upper-1", {"weight": chance.randint(1, 5)})
        project.submit("upper", [{"args": "x"}] * 5, broadcast=chance.random() < 0.3).cancel()
    with suppress(MingaError):
        project.set("job", f"upper-1/{chance.randrange(JOBS)}", {"priority": 1})


@pytest.mark.parametrize("is_steered", [False, True])
def test_nothing_is_lost_or_doubled_through_kills_and_repeats(tmp_path, is_steered):
    url = f"http://127.0.0.1:{free_port()}/"
    minga, folder = Commands(tmp_path / "project", **NO_LIMITS), ProjectFolder(tmp_path / "project")
    minga("init", folder.root, "--url", url)
    project, fleet, chance = Project(url, folder.admin_token.read_text()), Fleet(), random.Random(7)

    with ExitStack() as stack:
        log = stack.enter_context((tmp_path / "log").open("a"))
        ups = [
            stack.enter_context(minga.up("--role", role, "--workers", "2", stderr=log))
            for role in ("web", "duties")
        ]
        patiently(project.status)
        toml = f"inputs = []\nhomogeneous_version = {str(is_steered).lower()}"
        project.add_app(write_app(tmp_path / "app", toml=toml), folder.signing_key)
        batch = project.submit("upper", ({"name": n, "args": n} for n in range(JOBS)))
        keys = [create_account(url, "v", f"v{n}@example.org") for n in range(8)]
        clients = [SimulatedClient(url, key, Machine()) for key in keys * 2]
        for client in clients:
            client.call()

        pool = stack.enter_context(ThreadPoolExecutor(len(clients)))
        stack.callback(fleet.stop.set)
        working = [pool.submit(fleet.work, client, n) for n, client in enumerate(clients)]
        kills, give_up_at = 0, time.monotonic() + 120 + JOBS / 10
        while (ended := patiently(batch.status).jobs.ended) < JOBS:
            assert time.monotonic() < give_up_at
            time.sleep(0.1)
            if is_steered:
                steer(project, chance)
            if ended > (kills + 1) * JOBS / 10:
                kills += 1
                with suppress(ProcessLookupError, FileNotFoundError, IndexError):
                    if kills % 4:
                        os.kill(chance.choice(workers(ups[kills % 2])), signal.SIGKILL)
                    else:
                        # PostgreSQL then stops as it does in a crash, and recovers from its log.
                        pid = (folder.database / "data/postmaster.pid").read_text().split()[0]
                        os.kill(int(pid), signal.SIGQUIT)
        fleet.stop.set()
        for each in working:
            each.result()

        assert kills >= 4
        patiently(lambda: batch.fetch(tmp_path / "out"))
        jobs = list(batch.ended())
        done = [job.name for job in jobs if job.state == "done"]
        assert len(done) > 0.99 * JOBS
        assert all((tmp_path / "out" / name / "out").read_text() == name for name in done)
        names = [*(job.name for job in jobs), *(n for n in fleet.sent_to if n.startswith("upper"))]
        tasks = {task.name: task for name in names for task in project.job(name).tasks}
        assert all(tasks[name].reported_at for name in fleet.acknowledged)
        assert not any(task.state == "incomplete" for task in tasks.values())
        assert all(hosts == {tasks[name].host} for name, hosts in fleet.sent_to.items())
        minga("check")

    assert "deadlock" not in (folder.database / "postgres.log").read_text()
    assert "Traceback" not in (tmp_path / "log").read_text()
