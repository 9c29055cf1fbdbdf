"""The real programs that a project runs beside, on loopback: an S3 server and nginx."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

WEED = os.environ.get("SEAWEEDFS") or shutil.which("weed")
NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
SITE = Path(__file__).parents[1] / "deploy/nginx.conf"

Process = subprocess.Popen[bytes]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def eventually[Result](
    condition: Callable[[], Result], seconds: float = 30, every: float = 0.05
) -> Result:
    give_up_at = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up_at, f"still not so after {seconds} s"
        time.sleep(every)
    return result


@contextmanager
def running(
    command: Sequence[object], may_linger: bool = False, **options: Any
) -> Iterator[Process]:
    process = subprocess.Popen([*map(str, command)], **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            if not may_linger:
                raise
        finally:
            process.kill()


def family(pid: int) -> list[int]:
    """A process and all that descend from it."""
    found = [pid]
    for parent in found:
        with suppress(FileNotFoundError, ProcessLookupError):
            found += map(int, Path(f"/proc/{parent}/task/{parent}/children").read_text().split())
    return found


def signal_family(pid: int, number: int) -> None:
    for member in family(pid):
        with suppress(ProcessLookupError):
            os.kill(member, number)


@contextmanager
def frozen(*pids: int) -> Iterator[None]:
    """These processes, and all that descend from them, stand still meanwhile."""
    try:
        for pid in pids:
            signal_family(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in pids:
            signal_family(pid, signal.SIGCONT)


class Storage:
    """SeaweedFS."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        names = [
            f"{role}.port{kind}"
            for role in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        ]
        self.ports = {name: free_port() for name in names}
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.settings = (
            f'storage = {{url = "s3://minga/gaps", endpoint = "{self.endpoint}", '
            'access_key = "key", secret_key = "secret"}'
        )

    def _takes_files(self) -> bool:
        with suppress(httpx.TransportError), httpx.Client(trust_env=False) as http:
            # A bucket is a folder of the filer's, which asks for no key.
            url = f"http://127.0.0.1:{self.ports['filer.port']}/buckets/minga/probe"
            return bool(
                http.put(url, content=bytes(100_000)).is_success and http.get(self.endpoint)
            )
        return False

    @contextmanager
    def running(self) -> Iterator[Process]:
        self.folder.mkdir(exist_ok=True)
        command = [WEED, "server", "-s3", f"-dir={self.folder}", "-ip=127.0.0.1"]
        command += ["-ip.bind=127.0.0.1", "-master.volumeSizeLimitMB=64", "-volume.max=50"]
        command += ["-master.telemetry=false", "-s3.port.iceberg=0"]
        command += [f"-{name}={port}" for name, port in self.ports.items()]
        keys = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}
        with running(command, cwd=self.folder, env=keys, stderr=subprocess.DEVNULL) as process:
            try:
                eventually(self._takes_files, 60, 0.3)
                yield process
            finally:
                process.kill()


def nginx_command(folder: Path, port: int, nodes: Sequence[int], *, has_tls: bool) -> list[object]:
    """For the site in `deploy/`, with its logs and any certificate in that folder."""
    site = SITE.read_text().replace("443 ssl", f"127.0.0.1:{port}{' ssl' * has_tls}")
    lines = []
    for line in site.splitlines():
        if "127.0.0.1:8000" in line:
            lines += [line.replace("8000", str(node)) for node in nodes]
        elif has_tls or "ssl_" not in line:
            lines.append(line.replace("/etc/ssl/minga", ".").replace("/var/log/nginx", "."))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    lines += [*(f"{kind}_temp_path .;" for kind in kinds), "access_log off;"]
    folder.mkdir(exist_ok=True)
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{\n{'\n'.join(lines)}\n}}\n"
    )
    return [NGINX, "-p", f"{folder}/", "-e", "errors.log", "-c", "nginx.conf"]
