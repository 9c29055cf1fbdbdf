"""Two web and two duty nodes behind nginx, with one PostgreSQL and one bucket. Linux, as root.

The nodes share one small disk, and the database has another. Whatever has died is started again,
as systemd would do it.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bench.neighbours import (
    Process,
    Storage,
    eventually,
    free_port,
    nginx_command,
    running,
    signal_family,
)
from minga import Project
from minga.actions.init import create_project
from minga.db.cluster import ROLE, Cluster, socket_folder
from minga.errors import MingaError
from minga.project_folder import ProjectFolder
from minga.settings import Limits
from minga.units import GB


class Disk:
    SIZE = 8 * GB

    def __init__(self, path: Path) -> None:
        self.path = path
        path.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={self.SIZE}", "x", path], check=True)

    def _resize(self, size: int) -> bool:
        command = ["mount", "-o", f"remount,size={size}", str(self.path)]
        return not subprocess.run(command, stderr=subprocess.DEVNULL).returncode

    @contextmanager
    def full(self) -> Iterator[None]:
        eventually(lambda: self._resize(shutil.disk_usage(self.path).used + 65536), every=0)
        with suppress(OSError):
            (self.path / "filler").write_bytes(bytes(10**7))
        try:
            yield
        finally:
            self._resize(self.SIZE)

    def remove(self) -> None:
        subprocess.run(["umount", "--lazy", self.path], check=True)


class Node:
    def __init__(self, folder: Path, role: str, settings: str) -> None:
        self.folder, self.role, self.port = folder, role, free_port()
        self.log = folder / "log"
        self.process: Process | None = None
        folder.mkdir()
        (folder / "minga.toml").write_text(f'listen = "127.0.0.1:{self.port}"\n{settings}')

    def ensure_started(self) -> None:
        if not self.process or self.process.poll() is not None:
            with self.log.open("a") as log:
                command = [sys.executable, "-m", "minga", "up", "--role", self.role]
                self.process = subprocess.Popen(command, cwd=self.folder, stderr=log)

    def kill(self) -> None:
        if (process := self.process) and process.poll() is None:
            signal_family(process.pid, signal.SIGKILL)
            process.wait()


class Deployment:
    def __init__(self, stack: ExitStack, scratch: Path) -> None:
        # The disks are then seen by this process alone, and go with it.
        os.unshare(os.CLONE_NEWNS)
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        self.nodes_disk, self.database_disk = Disk(scratch / "nodes"), Disk(scratch / "database")
        stack.callback(self.nodes_disk.remove)
        stack.callback(self.database_disk.remove)

        self._database = self.database_disk.path / "cluster"
        self._cluster = Cluster(self._database, None)
        self._cluster.create()
        stack.enter_context(self._cluster.running())
        storage = Storage(scratch / "s3")
        self.storage = stack.enter_context(storage.running())

        self.url = f"http://127.0.0.1:{(port := free_port())}/"
        self.folder = ProjectFolder(scratch / "project")
        database_url = f"postgresql://{ROLE}@/postgres?host={socket_folder(self._database)}"
        given = {"name": "Chaos", "url": self.url, "database_url": database_url}
        create_project(self.folder.root, given, "admin@minga.invalid")
        # The outputs that were not accepted are kept, so that every upload can be looked for.
        lines = [storage.settings, 'delete_after = "1 day"', self.folder.settings_file.read_text()]
        settings = "\n".join([*lines, *(f"{name} = 0" for name in Limits.model_fields)])
        self.folder.settings_file.write_text(settings)
        self.token = self.folder.admin_token.read_text()
        self.project = Project(self.url, self.token)

        self.nodes = [
            Node(self.nodes_disk.path / f"{role}{number}", role, settings)
            for role in ("web", "duties")
            for number in (1, 2)
        ]
        self.web_ports = [node.port for node in self.nodes if node.role == "web"]
        nginx = nginx_command(scratch / "nginx", port, self.web_ports, has_tls=False)
        stack.enter_context(running(nginx))
        for node in self.nodes:
            stack.callback(node.kill)
        stop = threading.Event()
        manager = threading.Thread(target=self._restart_nodes, args=[stop])
        manager.start()
        stack.callback(manager.join)
        stack.callback(stop.set)

    def _restart_nodes(self, stop: threading.Event) -> None:
        while not stop.wait(1):
            for node in self.nodes:
                node.ensure_started()

    def kill_database(self) -> None:
        pid = int((self._database / "data/postmaster.pid").read_text().split()[0])
        # Or it would start a child that is missed.
        os.kill(pid, signal.SIGSTOP)
        signal_family(pid, signal.SIGKILL)

    def start_database(self) -> None:
        def has_started() -> bool:
            with suppress(MingaError):
                self._cluster.ensure_started()
                status = (self._database / "data/postmaster.pid").read_text().split()[-1]
                return status == "ready"
            return False

        eventually(has_started, 300)

    def logs(self) -> str:
        paths = [self._database / "postgres.log", *(node.log for node in self.nodes)]
        return "".join(path.read_text(errors="replace") for path in paths)
