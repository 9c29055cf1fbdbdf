"""The private PostgreSQL cluster in a project's folder, reached by a unix socket only.

Commands share it. The first to need it starts it and the last to leave stops it, each under one
lock. Users hold a second, shared lock, so one that is killed is no longer counted.
"""

import fcntl
import os
import pwd
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from minga.db.binaries import DEFAULT_MAJOR, fetch_postgres
from minga.db.file_lock import exclusive_lock
from minga.errors import MingaError

ROLE = "minga"
_SOCKET = ".s.PGSQL.5432"
_MAX_SOCKET_PATH = 100
_CONFIGURATION = """
listen_addresses = ''
unix_socket_directories = '.'
port = 5432
shared_buffers = 512MB
work_mem = 32MB
max_wal_size = 4GB
checkpoint_timeout = 15min
log_checkpoints = off
"""


@cache
def socket_folder(folder: Path) -> str:
    """A name for the socket's folder that is short enough to connect to, in this process."""
    data = folder / "data"
    if len(os.fsencode(data / _SOCKET)) <= _MAX_SOCKET_PATH:
        return str(data)
    return f"/proc/self/fd/{os.open(folder, os.O_RDONLY)}/data"


class Cluster:
    def __init__(self, folder: Path, binaries: Path | None) -> None:
        self._folder = folder
        self._data = folder / "data"
        self._named_binaries = binaries

    @contextmanager
    def running(self) -> Iterator[None]:
        if not self._data.is_dir():
            raise MingaError(
                f"there is no database in {self._folder}; restore that folder, or set database_url"
            )
        with (self._folder / "users.lock").open("a") as users:
            with self._control():
                fcntl.flock(users, fcntl.LOCK_SH)
            try:
                self.ensure_started()
                yield
            finally:
                with self._control():
                    fcntl.flock(users, fcntl.LOCK_UN)
                    with suppress(BlockingIOError):
                        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        fcntl.flock(users, fcntl.LOCK_UN)
                        if self._is_listening():
                            self._run("pg_ctl", "stop", "--mode=fast", "--pgdata={folder}/data")

    def create(self) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with self._control():
            if self._data.is_dir():
                return
            unfinished = self._folder / "new"
            shutil.rmtree(unfinished, ignore_errors=True)
            self._run(
                "initdb",
                "--pgdata={folder}/new",
                f"--username={ROLE}",
                # Only the folder's owner can reach the socket.
                "--auth=trust",
                "--encoding=UTF8",
                "--locale=C",
                # Or lower() would leave letters beyond ASCII as they are.
                f"--lc-ctype={'en_US' if sys.platform == 'darwin' else 'C'}.UTF-8",
            )
            with (unfinished / "postgresql.conf").open("a") as configuration:
                configuration.write(_CONFIGURATION)
            unfinished.rename(self._data)

    def ensure_started(self) -> None:
        with self._control():
            if not self._is_listening():
                self._run(
                    "pg_ctl",
                    "start",
                    "--pgdata={folder}/data",
                    "--log={folder}/postgres.log",
                    "--timeout=3600",
                )

    @contextmanager
    def _control(self) -> Iterator[None]:
        with exclusive_lock(self._folder / "control.lock"):
            yield

    def _is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(f"{socket_folder(self._folder)}/{_SOCKET}") == 0

    def _binaries(self) -> Path:
        version = self._data / "PG_VERSION"
        return self._named_binaries or fetch_postgres(
            version.read_text().strip() if version.exists() else DEFAULT_MAJOR
        )

    def _run(self, program: str, *arguments: str) -> None:
        """Run one of PostgreSQL's programs. `{folder}` in an argument is the cluster's folder."""
        path = self._binaries().absolute() / program
        is_root = os.geteuid() == 0
        if is_root and self._folder.stat().st_uid == 0:
            _give_away(self._folder)
        owner = self._folder.stat()
        handle = os.open(self._folder, os.O_RDONLY)
        # PostgreSQL refuses to run as root, and its user may be unable to pass through the parent
        # folders. An inherited handle leads straight in, with no permission loosened.
        folder = f"/proc/self/fd/{handle}" if is_root else str(self._folder)
        try:
            outcome = subprocess.run(
                [path, *(argument.format(folder=folder) for argument in arguments)],
                cwd="/",
                env={"PATH": os.defpath, "LC_ALL": "C"},
                user=owner.st_uid if is_root else None,
                group=owner.st_gid if is_root else None,
                extra_groups=[] if is_root else None,
                pass_fds=[handle],
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
        except OSError as error:
            raise MingaError(
                f"cannot run {path} as user {owner.st_uid} ({error.strerror}); set postgres_bin to "
                "a folder of PostgreSQL's programs that this user can read"
            ) from None
        finally:
            os.close(handle)
        if outcome.returncode:
            raise MingaError(
                f"{program} failed: {' '.join(outcome.stderr.split())} "
                f"(the log is {self._folder / 'postgres.log'})"
            )


def _give_away(folder: Path) -> None:
    """The folder is new, or root has copied it. It goes last, so that a cut-off try is repeated."""
    user = _unprivileged_user()
    for path in [*folder.rglob("*"), folder]:
        os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)


def _unprivileged_user() -> pwd.struct_passwd:
    for name in ("postgres", "nobody"):
        with suppress(KeyError):
            return pwd.getpwnam(name)
    raise MingaError(
        "PostgreSQL cannot run as root; add a user named postgres, or use another user"
    )
