"""The server's end of a hook's process: starts it, calls it, and kills it when it overruns."""

import asyncio
import json
import os
import shutil
import signal
import sys
from collections.abc import Hashable, Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple
from zipfile import ZipFile

import orjson

from minga.files.blobs import BlobStore
from minga.units import MB, MINUTE, show_duration

MAX_REPLY_SIZE = 64 * MB
IDLE_LIMIT = 5 * MINUTE
_PRINTED_KEPT = 300


class HookError(Exception):
    """The hook crashed, overran or asked to be tried later."""


class Answer(NamedTuple):
    value: Any
    printed: str
    """The last line that the hook printed."""


class HookProcess:
    """For one call at a time. The process lasts from one call to the next."""

    def __init__(self, folder: Path, project: Path, code_id: int | None) -> None:
        self.code_id = code_id
        self.used_at = monotonic()
        self._folder = folder
        self._project = project
        self._process: asyncio.subprocess.Process | None = None
        (folder / "code").mkdir(parents=True)
        self._printed = (folder / "printed").open("a+b", buffering=0)

    def is_intact(self) -> bool:
        return self._folder.exists()

    def install(self, archive: Path | bytes) -> None:
        with ZipFile(BytesIO(archive) if isinstance(archive, bytes) else archive) as packed:
            for member in packed.namelist():
                Path(packed.extract(member, self._folder / "code")).chmod(0o700)

    async def _start(self) -> asyncio.subprocess.Process:
        # The server's own settings may hold the database's password.
        environment = {k: v for k, v in os.environ.items() if not k.upper().startswith("MINGA_")}
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "minga.hooks.child"),
            *(self._folder / "code", self._folder / "scratch"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=self._printed.fileno(),
            cwd=self._project,
            env=environment | {"MINGA_PROJECT": str(self._project)},
            start_new_session=True,
            limit=MAX_REPLY_SIZE,
        )

    async def call(
        self, call: str, settings: object, results: Sequence[object], seconds: float
    ) -> Answer:
        if not self._process or self._process.returncode is not None:
            self._process = await self._start()
        process, self.used_at = self._process, monotonic() + seconds
        assert process.stdin and process.stdout
        request = {"call": call, "settings": settings, "results": results, "seconds": seconds}
        self._printed.truncate(0)
        # Or the folder would be swept up as abandoned.
        os.utime(self._folder)
        reply: dict[str, Any] = {}
        try:
            async with asyncio.timeout(seconds):
                process.stdin.write(orjson.dumps(request, option=orjson.OPT_APPEND_NEWLINE))
                reply = json.loads(await process.stdout.readuntil())
        except TimeoutError:
            fault = f"it ran beyond its time_limit of {show_duration(seconds)}"
        except asyncio.LimitOverrunError:
            fault = f"its answer is over {MAX_REPLY_SIZE // MB} MB"
        except asyncio.IncompleteReadError, ConnectionError:
            fault = "its process died"
        finally:
            self.used_at = monotonic()
            if not reply:
                await self._kill()
        printed = self._last_line()
        if "answer" not in reply:
            fault = reply["fault"] if reply else fault
            raise HookError(_storable(fault) + (printed and f"; it printed: {printed}"))
        return Answer(reply["answer"], printed)

    def _last_line(self) -> str:
        size = os.fstat(self._printed.fileno()).st_size
        tail = os.pread(self._printed.fileno(), _PRINTED_KEPT, max(0, size - _PRINTED_KEPT))
        return _storable(tail.decode(errors="replace").strip().rpartition("\n")[2])

    async def _kill(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()

    async def aclose(self) -> None:
        await self._kill()
        self._printed.close()
        shutil.rmtree(self._folder, ignore_errors=True)


def _storable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


class HookProcesses:
    """Those of one duty process. The caller sees that no two use one key at once."""

    def __init__(self, blobs: BlobStore, project: Path) -> None:
        self._blobs = blobs
        self._project = project
        self._running: dict[Hashable, HookProcess] = {}

    async def get(self, key: Hashable, code_id: int | None) -> tuple[HookProcess, bool]:
        """And whether it is new, and so has yet to be given its code."""
        if (hook := self._running.get(key)) and hook.code_id == code_id and hook.is_intact():
            hook.used_at = monotonic()
            return hook, False
        await self.close(key)
        hook = HookProcess(self._blobs.temporary_path(), self._project, code_id)
        self._running[key] = hook
        return hook, True

    async def close(self, key: Hashable) -> None:
        if hook := self._running.pop(key, None):
            await hook.aclose()

    async def close_idle(self) -> None:
        for key, hook in list(self._running.items()):
            if monotonic() > hook.used_at + IDLE_LIMIT:
                await self.close(key)

    async def aclose(self) -> None:
        for key in list(self._running):
            await self.close(key)
