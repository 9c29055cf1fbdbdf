"""Sends files to the server as they are named: each only once, and small ones in bundles."""

import hashlib
import os
import stat
import time
from base64 import b64encode
from collections.abc import Hashable
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from minga.errors import MingaError
from minga.jobs.views import BUNDLE_SIZE, BUNDLED_UP_TO
from minga.sdk.transport import Transport, patiently
from minga.units import MB

_FILES_IN_A_BUNDLE = 5000
_REMEMBERED = 50_000

Source = str | bytes | os.PathLike[str]


def _stamp(path: str) -> tuple[os.stat_result, Hashable]:
    """The second is the same only while the content is, since a caller may reuse a path."""
    status = os.stat(path)  # noqa: PTH116
    if stat.S_ISDIR(status.st_mode):
        return status, tuple((name, _stamp(f"{path}/{name}")[1]) for name in os.listdir(path))  # noqa: PTH208
    # A file may change twice within one tick of its clock, which some systems keep in seconds.
    tick = 0.05 if status.st_mtime_ns % 10**9 else 2
    if abs(time.time() - status.st_mtime) < tick:
        return status, object()
    return status, (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)


class Uploader:
    """Call `flush` at the end."""

    def __init__(self, api: Transport, *, files_may_change: bool = True) -> None:
        self._api = api
        self._files_may_change = files_may_change
        self._digests: dict[tuple[str, str], tuple[Hashable, str]] = {}
        self._last_bytes: dict[str, tuple[bytes, str]] = {}
        self._bundle: dict[str, bytes] = {}
        self._bundle_size = 0

    def add(self, name: str, source: Source) -> str:
        """Return the SHA-256. A name that ends in a slash takes a folder."""
        is_folder = name.endswith("/")
        if isinstance(source, bytes) and not is_folder:
            if self._last_bytes.get(name, (None,))[0] is not source:
                self._last_bytes[name] = source, self._add_bytes(source)
            return self._last_bytes[name][1]
        path = source if type(source) is str else os.fsdecode(source)
        known_stamp, digest = self._digests.get((name, path), (None, ""))
        if digest and not self._files_may_change:
            return digest
        try:
            status, stamp = _stamp(path)
            if known_stamp == stamp:
                return digest
            if stat.S_IFMT(status.st_mode) != (stat.S_IFDIR if is_folder else stat.S_IFREG):
                raise FileNotFoundError
            digest = self._add_folder(path) if is_folder else self._add_file(path)
        except FileNotFoundError, NotADirectoryError, ValueError:
            kind = "folder" if is_folder else "file"
            raise MingaError(f"the input {path!r:.200} is not a {kind}") from None
        except OSError as error:
            raise MingaError(f"cannot read the input {path!r:.200}: {error.strerror}") from None
        if len(self._digests) >= _REMEMBERED:
            self._digests.clear()
        self._digests[name, path] = stamp, digest
        return digest

    def _add_file(self, path: str) -> str:
        with open(path, "rb") as file:  # noqa: PTH123
            return self._add_stream(file)

    def _add_folder(self, path: str) -> str:
        from minga.launcher.launch import pack

        with TemporaryFile() as archive:
            pack(Path(path), archive)
            archive.seek(0)
            return self._add_stream(archive)

    def _add_stream(self, file: IO[bytes]) -> str:
        if (size := os.fstat(file.fileno()).st_size) <= BUNDLED_UP_TO:
            return self._add_bytes(file.read())
        digest: str = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]

        def put() -> None:
            file.seek(0)
            chunks, headers = iter(partial(file.read, MB), b""), {"content-length": str(size)}
            self._api.call("PUT", f"files/{digest}", content=chunks, headers=headers)

        if self._missing([digest]):
            patiently(put)
        return digest

    def _add_bytes(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        if len(content) > BUNDLED_UP_TO:
            if self._missing([digest]):
                patiently(partial(self._api.call, "PUT", f"files/{digest}", content=content))
        elif digest not in self._bundle:
            is_full = self._bundle_size + len(content) > BUNDLE_SIZE
            if is_full or len(self._bundle) == _FILES_IN_A_BUNDLE:
                self.flush()
            self._bundle[digest] = content
            self._bundle_size += len(content)
        return digest

    def _missing(self, digests: list[str]) -> list[str]:
        return list(patiently(partial(self._api.call, "POST", "files/missing", json=digests)))

    def flush(self) -> None:
        if self._bundle and (missing := self._missing(list(self._bundle))):
            contents = [b64encode(self._bundle[digest]).decode() for digest in missing]
            patiently(partial(self._api.call, "POST", "files", json=contents))
        self._bundle, self._bundle_size = {}, 0
