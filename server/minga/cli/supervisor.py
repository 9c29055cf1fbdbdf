"""Starts a project's processes, and starts again any that dies, the private cluster included."""

import multiprocessing
import os
import re
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from minga.cli.database import with_database
from minga.cli.roles import Role
from minga.cli.workers import BACKLOG, run_duties, serve_web
from minga.db.engine import Engine, database_running, private_cluster
from minga.db.identity import Identity, load_identity
from minga.db.migrate import migrate
from minga.errors import MingaError
from minga.logs import configure_logs, log
from minga.project_folder import ProjectFolder

WATCH_INTERVAL = 1.0
KILL_AFTER = 15.0
READY_WITHIN = 60.0

Work = Callable[[Connection], None]


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stop.set())
    return stop


def tell_systemd() -> None:
    """Until it hears this it holds back a reload, whose signal would end a starting process."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        # The variable may be a leftover from another service.
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(b"READY=1", re.sub("^@", "\0", address))


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise MingaError(
            f"cannot listen on {host}:{port} ({error.strerror}); stop whatever uses that port, or "
            'set listen = "HOST:PORT" in minga.toml'
        ) from None


async def _prepare(engine: Engine) -> Identity:
    await migrate(engine)
    return await load_identity(engine)


def _start(work: Work, wait: float = 0) -> BaseProcess | None:
    """None if it is waited for, and does not get ready."""
    heard, said = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("spawn").Process(target=work, args=[said])
    with heard:
        with said:
            process.start()
        with suppress(EOFError):
            if not wait or (heard.poll(wait) and heard.recv()):
                return process
    _end([process])
    return None


def _end(processes: Sequence[BaseProcess]) -> None:
    for process in processes:
        process.terminate()
    for process in processes:
        process.join(KILL_AFTER)
        process.kill()


def _replace_in_turn(root: Path, works: Sequence[Work], processes: list[BaseProcess]) -> None:
    """Each is ended only once its successor is ready."""
    try:
        configure_logs(ProjectFolder(root).settings.log_format)
    except (MingaError, OSError) as error:
        log.error("the settings cannot be used, so the old processes go on", cause=str(error))
        return
    for index, work in enumerate(works):
        if not (successor := _start(work, READY_WITHIN)):
            log.error("a new process did not start, so the old ones go on")
            return
        old, processes[index] = processes[index], successor
        _end([old])
    log.info("every process has been restarted")


@contextmanager
def serving(folder: ProjectFolder, role: Role, workers: int) -> Iterator[Callable[[], None]]:
    """Yields a function to call now and then, which restarts whatever has died."""
    is_restart_due = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: is_restart_due.set())
    with ExitStack() as stack:
        stack.enter_context(database_running(folder))
        # Loaded here, so that a worker can restart while the database is away.
        identity = with_database(folder, _prepare)
        works: list[Work] = []
        if role is not Role.DUTIES:
            listener = stack.enter_context(_listen(*folder.settings.listen_address))
            # The folder may be read-only, or on a full disk.
            with suppress(OSError):
                folder.address_file.write_text(folder.settings.local_url)
                stack.callback(folder.address_file.unlink, missing_ok=True)
            works += [partial(serve_web, folder.root, listener, identity)] * workers
        if role is not Role.WEB:
            works += [partial(run_duties, folder.root, identity)] * (
                workers if role is Role.DUTIES else 1
            )
        processes = [process for work in works if (process := _start(work))]
        cluster = private_cluster(folder)

        def revive() -> None:
            try:
                if cluster:
                    cluster.ensure_started()
            except MingaError as error:
                log.error("the database is down", cause=str(error))
            for index, process in enumerate(processes):
                if not process.is_alive():
                    log.error("a process died, and is being restarted", status=process.exitcode)
                    processes[index] = _start(works[index]) or process
            if is_restart_due.is_set():
                is_restart_due.clear()
                _replace_in_turn(folder.root, works, processes)

        try:
            yield revive
        finally:
            _end(processes)
