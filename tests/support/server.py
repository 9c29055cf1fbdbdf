"""A real project, served from a thread of the test process."""

import asyncio
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import count
from textwrap import dedent

import httpx
import uvicorn
from sqlalchemy import text

from bench.neighbours import eventually
from minga import Project
from minga.actions.check import check
from minga.actions.init import create_project
from minga.db.engine import open_engine
from minga.db.identity import load_identity
from minga.duties.loop import run_now
from minga.files.stores import blob_store
from minga.project_folder import ProjectFolder
from minga.settings import Limits
from minga.simulation.client import SimulatedClient, create_account
from minga.simulation.messages import Finished, Machine
from minga.web.app import server_config

LINUX = "x86_64-pc-linux-gnu"
UPPER = "#!/bin/sh\ntr a-z A-Z < in > out\n"
LINKS_BOINC = "\0API_VERSION_8.1.0\0"
LARGE = b"Too large to be kept in the database.\n" * 1000


def write_app(folder, versions=(f"1.0/{LINUX}",), toml="", name="upper", program=UPPER, code=None):
    for file, content in (code or {}).items():
        (folder / "server").mkdir(parents=True, exist_ok=True)
        (folder / "server" / file).write_text(dedent(content).lstrip())
    for version in versions:
        (folder / version).mkdir(parents=True, exist_ok=True)
        is_native = "windows" in version and program == UPPER
        (folder / version / "run").write_text(LINKS_BOINC if is_native else program)
    (folder / "app.toml").write_text(f'name = "{name}"\n{toml}')
    return folder


class Server:
    def __init__(self, scratch, database_url, path="", settings="", **limits):
        self.scratch = scratch
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}/{path}"
        self.folder = ProjectFolder(scratch / "project")
        given = {"name": "Tests", "url": self.url, "database_url": database_url}
        self.admin = create_project(self.folder.root, given, "admin@example.org")
        limits = dict.fromkeys(Limits.model_fields, 0) | limits
        lines = [settings, self.folder.settings_file.read_text()]
        lines += [f"{name} = {value}" for name, value in limits.items()]
        self.folder.settings_file.write_text("\n".join(lines))
        self.token = self.folder.admin_token.read_text().strip()
        self.project = Project(self.url, self.token)
        self.http = httpx.Client(base_url=self.url, trust_env=False, verify=False, timeout=60)
        self.is_sound = True
        self._numbers = count(1)

    def __enter__(self):
        self._uvicorn = uvicorn.Server(server_config(self.folder, self.with_engine(load_identity)))
        self._thread = threading.Thread(target=self._uvicorn.run, args=[[self.listener]])
        self._thread.start()
        eventually(lambda: self._uvicorn.started, every=0.005)
        return self

    def __exit__(self, *_):
        self._uvicorn.should_exit = True
        self._thread.join()
        if self.is_sound:
            assert self.violations() == {}

    def with_engine(self, work, **options):
        async def run():
            async with open_engine(self.folder, **options) as engine:
                return await work(engine)

        # In a thread, since a browser's driver runs an event loop in this one.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, run()).result()

    def sql(self, statement, **parameters):
        async def execute(engine):
            async with engine.begin() as connection:
                result = await connection.execute(text(statement), parameters)
                return [tuple(row) for row in result] if result.returns_rows else None

        return self.with_engine(execute)

    def violations(self):
        findings = self.with_engine(lambda engine: check(engine, blob_store(self.folder)))
        return {finding.invariant: finding.examples for finding in findings if finding.violations}

    def run(self, *duties, days_later=0):
        now = datetime.now(UTC) + timedelta(days=days_later)

        async def run(engine):
            return [await run_now(d, self.folder, engine, now) for d in duties]

        counts = self.with_engine(run, lookups_only=True)
        # The web process hears of changes through a notification.
        time.sleep(0.03)
        return counts

    def settle(self, **options):
        """Judge all that has been reported, whatever the validator."""
        return self.run("credit", "validate", "credit", **options)

    def blobs(self):
        return [path for path in (self.folder.files / "blobs").rglob("*") if path.is_file()]

    def age_tasks(self, seconds):
        """As if every task had been sent that much earlier."""
        shift = f"interval '{seconds} seconds'"
        self.sql(
            f"UPDATE tasks SET sent_at = sent_at - {shift}, deadline_at = deadline_at - {shift}"
        )
        self.sql(f"UPDATE hosts SET running_since = running_since - {shift}")

    def add_app(self, *arguments, **options):
        folder = write_app(self.scratch / f"app{next(self._numbers)}", *arguments, **options)
        return self.project.add_app(folder, self.folder.signing_key)

    def submit(self, jobs=1, batch="b", app="upper", prefix="job", **settings):
        source = self.scratch / "input"
        source.write_text("hello")
        rows = ({"name": f"{prefix}{n}", "in": source, **settings} for n in range(jobs))
        return self.project.submit(app, rows, batch=batch)

    def new_key(self):
        number = next(self._numbers)
        return create_account(self.url, f"v{number}", f"v{number}@example.org")

    def client(self, key=None, **machine):
        """A host that has attached, under a new account unless given a key."""
        client = SimulatedClient(self.url, key or self.new_key(), Machine(**machine))
        client.call()
        return client

    def states(self, job="job0"):
        return [task.state for task in self.project.job(job).tasks]

    def counts(self, batch=None):
        return {state: n for state, n in self.project.status(batch).jobs if n}


def finish(client, output=b"HELLO", **details):
    """Finish all that the client holds, ready for its next call."""
    for task in list(client.held.values()):
        outputs = (
            output if isinstance(output, dict) else {f.open_name: output for f in task.outputs}
        )
        client.finish(Finished(task, **details), outputs)


def compute(client, output=b"HELLO", tasks=1, **details):
    """Fetch work, finish it and report it."""
    assert len(client.call(cpu=tasks).tasks) == tasks
    finish(client, output, **details)
    return client.call()


def fail(client):
    return compute(client, None, state=3, exit_status=1)
