"""What runs in each process that `minga up` starts."""

import asyncio
import gc
import os
import resource
import signal
import socket
import threading
from contextlib import suppress
from multiprocessing import parent_process
from multiprocessing.connection import Connection
from pathlib import Path

import uvloop

from minga.db.engine import open_engine
from minga.db.identity import Identity
from minga.logs import configure_logs
from minga.project_folder import ProjectFolder

BACKLOG = 8192
"""Connections that wait to be accepted."""


def _prepare(root: Path) -> ProjectFolder:
    def end_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    # Ctrl-C reaches the whole process group, and it is for the parent to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
    # Each connection takes a file, and the usual limit is 1,024.
    with suppress(ValueError, OSError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    folder = ProjectFolder(root)
    configure_logs(folder.settings.log_format)
    return folder


def _calm_the_collector() -> None:
    """A call makes thousands of objects and hardly a cycle, so collections find little."""
    gc.freeze()
    gc.set_threshold(5000)


def _say_ready(ready: Connection) -> None:
    with suppress(BrokenPipeError):
        ready.send(True)


def serve_web(root: Path, listener: socket.socket, identity: Identity, ready: Connection) -> None:
    import uvicorn

    from minga.web.app import server_config

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if self.started:
                _say_ready(ready)

    folder = _prepare(root)
    config = server_config(folder, identity)
    config.backlog = BACKLOG
    config.load()
    _calm_the_collector()
    Server(config).run([listener])


def run_duties(root: Path, identity: Identity, ready: Connection) -> None:
    from minga.duties.loop import open_workplace, run_until

    async def run(folder: ProjectFolder) -> None:
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        async with (
            open_engine(folder, lookups_only=True) as engine,
            open_workplace(folder, engine, identity.secret) as place,
        ):
            _say_ready(ready)
            await run_until(stop, place)

    _calm_the_collector()
    uvloop.run(run(_prepare(root)))
