"""A throw-away project for a benchmark, with its whole server side on one core. Linux only."""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.neighbours import family, free_port
from minga import Project
from minga.actions.init import NewProject, create_project
from minga.db.engine import open_engine
from minga.project_folder import ProjectFolder
from minga.sdk.transport import patiently
from minga.settings import Limits

SERVER_CPU, LOAD_CPU = 0, 1


def pinned(cpu: int, *command: object) -> list[str]:
    return ["taskset", "--cpu-list", str(cpu), sys.executable, *map(str, command)]


def server_busy_seconds() -> float:
    """All that the server's core has done since the machine started."""
    ticks = Path("/proc/stat").read_text().splitlines()[1 + SERVER_CPU].split()
    return sum(int(ticks[column]) for column in (1, 2, 3, 6, 7)) / os.sysconf("SC_CLK_TCK")


def wait_for_quiet() -> None:
    """Let a server's housekeeping finish, so that it does not run in the next measurement."""
    for _ in range(60):
        before = server_busy_seconds()
        time.sleep(2)
        if server_busy_seconds() - before < 0.2:
            return


def run_load(url: str, state: Path, *options: str) -> dict[str, Any]:
    command = pinned(LOAD_CPU, "-m", "bench.load", url, f"--state={state}", *options)
    return dict(json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1])))


@dataclass
class Served:
    scratch: Path
    folder: ProjectFolder
    project: Project
    pid: int
    """Of `minga up`."""
    admin: NewProject

    def add_app(self, name: str, versions: Iterable[str], settings: str = "") -> None:
        for version in versions:
            (self.scratch / name / "1.0" / version).mkdir(parents=True)
            (self.scratch / name / "1.0" / version / "program").write_text("API_VERSION_7.20.5")
        (self.scratch / name / "app.toml").write_text(f'name = "{name}"\n{settings}')
        self.project.add_app(self.scratch / name, self.folder.signing_key)

    def web_memory(self, field: str) -> float:
        """Of its largest process: `VmRSS` now, or `VmHWM` at its peak."""
        statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in family(self.pid))
        return 1024.0 * max(map(int, re.findall(rf"{field}:\s*(\d+)", statuses)))

    def execute(self, *statements: str) -> Any:
        """Each commits alone, with no foreign key checked. Return the last one's first value."""

        async def run() -> Any:
            async with open_engine(self.folder) as engine, engine.connect() as connection:
                await connection.execution_options(isolation_level="AUTOCOMMIT")
                for statement in ("SET session_replication_role = replica", *statements):
                    result = await connection.exec_driver_sql(statement)
                return result.scalar() if result.returns_rows else None

        return asyncio.run(run())


@contextmanager
def serving(role: str = "web", **settings: str) -> Iterator[Served]:
    """`minga up`, with `[limits]` zeroed."""
    for name in [name for name in os.environ if name.startswith("MINGA_")]:
        del os.environ[name]
    os.environ.update({f"MINGA_LIMITS__{name.upper()}": "0" for name in Limits.model_fields})
    os.environ.update({f"MINGA_{name.upper()}": value for name, value in settings.items()})
    url = f"http://127.0.0.1:{free_port()}/"
    with tempfile.TemporaryDirectory(prefix="minga-bench-") as scratch:
        folder = ProjectFolder(Path(scratch) / "project")
        made = create_project(folder.root, {"name": "Bench", "url": url}, "admin@minga.invalid")
        command = pinned(SERVER_CPU, "-m", "minga", "up", "--role", role)
        server = subprocess.Popen(command, cwd=folder.root)
        try:
            project = Project(url, folder.admin_token.read_text())
            patiently(project.status)
            yield Served(Path(scratch), folder, project, server.pid, made)
        finally:
            server.terminate()
            server.wait()
