"""A task's result, as an app's own functions see it."""

import errno
import hashlib
import shutil
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile

from minga.errors import suggest
from minga.launcher.launch import open_archive, unpack


@contextmanager
def _naming_damage() -> Iterator[None]:
    """`zipfile` lets these through, from odd names, flags, sizes and offsets."""
    try:
        yield
    except (ValueError, NotImplementedError, EOFError, OverflowError) as error:
        raise BadZipFile(str(error)) from None
    except OSError as error:
        # Any other is the server's own fault.
        if error.errno != errno.EINVAL:
            raise
        raise BadZipFile("it points outside itself") from None


class File(NamedTuple):
    position: int
    sha256: str
    size: int
    path: str | None
    """In the blob store, unless it is small."""
    base64: str | None
    member: str | None = None
    """One file of a folder."""

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with (
            Path(self.path).open("rb")
            if self.path
            else BytesIO(b64decode(self.base64 or "")) as file
        ):
            if self.member is None:
                yield file
            else:
                with open_archive(file).open(self.member) as member:
                    yield member

    def members(self) -> dict[str, File]:
        """Of a folder. Any damage is a BadZipFile."""
        found = {}
        with self.open() as file, _naming_damage(), open_archive(file) as packed:
            for name in filter(lambda name: not name.endswith("/"), packed.namelist()):
                with packed.open(name) as member:
                    sha256 = hashlib.file_digest(member, "sha256").hexdigest()  # type: ignore[call-overload]
                found[name] = self._replace(sha256=sha256, member=name)
        return found


class Result:
    """Paths lead to copies, which last until the function returns."""

    def __init__(self, facts: dict[str, Any], scratch: Path) -> None:
        self.name: str = facts["name"]
        """The job's."""
        self.batch: str = facts["batch"]
        self.state: str = facts["state"]
        self.failure: str | None = facts["failure"]
        self.args: list[str] = facts["args"]
        self.task: str | None = facts["task"]
        self.stderr: str = facts["stderr"]
        self.elapsed_time: float = facts["elapsed_time"]
        self.cpu_time: float = facts["cpu_time"]
        self.ids: dict[str, int] = facts["ids"]
        self.output_files = {name: File(*file) for name, file in facts["outputs"].items()}
        self._input_files = {name: File(*file) for name, file in facts["inputs"].items()}
        self._scratch = scratch

    def __repr__(self) -> str:
        return f"<Result of {self.batch}/{self.name}>"

    @property
    def outputs(self) -> list[str]:
        """The names of those that the task has."""
        return list(self.output_files)

    def output(self, name: str) -> Path:
        return self._copy("output", name, self.output_files)

    def input(self, name: str) -> Path:
        return self._copy("input", name, self._input_files)

    def _copy(self, kind: str, name: str, files: dict[str, File]) -> Path:
        if not (file := files.get(name := name if name in files else f"{name}/")):
            raise KeyError(f"{self!r} has no {kind} {name[:-1]!r}; {suggest(name, files)}")
        path = self._scratch / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with file.open() as source:
                if name.endswith("/"):
                    unpack(source, path)
                else:
                    with path.open("wb") as copy:
                        shutil.copyfileobj(source, copy)
        return path
