"""Saves accepted outputs. Each is whole or absent, whatever happens."""

import hashlib
import shutil
from base64 import b64decode
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO
from zipfile import BadZipFile

from minga.errors import MingaError, UnavailableError
from minga.jobs.views import BUNDLE_SIZE, BUNDLED_UP_TO, OutputView, ReopenedJob
from minga.launcher.launch import pack, unpack
from minga.sdk.transport import Transport, patiently

PARALLEL_TRANSFERS = 4
RECALLED_ENDING = ".recalled"
_OUTPUTS_IN_A_BUNDLE = 1000

Wanted = tuple[OutputView, Path]


def _sha256(file: IO[bytes]) -> str:
    file.seek(0)
    return str(hashlib.file_digest(file, "sha256").hexdigest())  # type: ignore[call-overload]


def _digest_at(path: Path) -> str | None:
    if path.is_dir():
        with TemporaryFile() as archive:
            pack(path, archive)
            return _sha256(archive)
    if not path.exists():
        return None
    with path.open("rb") as file:
        return _sha256(file)


def outputs_to_save(
    outputs: Iterable[OutputView], folder: Path, recalled: Sequence[str] = ()
) -> list[Wanted]:
    """Those that the folder lacks, or holds as they were before a recall."""
    wanted = []
    for output in outputs:
        if (held := _digest_at(path := folder / output.name)) == output.sha256:
            continue
        if held and held not in recalled:
            raise MingaError(f"{path} holds something else; move it, or fetch into another folder")
        wanted.append((output, path))
    return wanted


def set_recalled_aside(job: ReopenedJob, folder: Path, names: Iterable[str]) -> bool:
    """Rename those of the outputs that were saved before a recall. Return whether any were."""
    stale = [path for name in names if _digest_at(path := folder / name) in job.recalled]
    for path in stale:
        target = path.with_name(path.name + RECALLED_ENDING)
        shutil.rmtree(target, ignore_errors=True)
        path.replace(target)
    return bool(stale)


def save_all(api: Transport, wanted: Sequence[Wanted]) -> dict[str, MingaError]:
    """Return what stopped any of them, by the output's id."""
    problems = {}

    def save(bundle: Sequence[Wanted]) -> None:
        ids = [output.id for output, _ in bundle if output.size <= BUNDLED_UP_TO]
        contents = patiently(partial(api.call, "POST", "outputs", json=ids)) if ids else {}
        for output, path in bundle:
            try:
                _save(api, output, path, contents.get(output.id))
            except UnavailableError:
                raise
            except MingaError as error:
                problems[output.id] = error

    pool = ThreadPoolExecutor(PARALLEL_TRANSFERS)
    try:
        list(pool.map(save, _bundles(wanted)))
    finally:
        pool.shutdown(cancel_futures=True)
    return problems


def _bundles(wanted: Sequence[Wanted]) -> Iterator[list[Wanted]]:
    """A large output is in one by itself."""
    bundle: list[Wanted] = []
    size = 0
    for output, path in wanted:
        if output.size > BUNDLED_UP_TO:
            yield [(output, path)]
            continue
        if len(bundle) == _OUTPUTS_IN_A_BUNDLE or size + output.size > BUNDLE_SIZE:
            yield bundle
            bundle, size = [], 0
        bundle.append((output, path))
        size += output.size
    yield bundle


def _save(api: Transport, output: OutputView, path: Path, base64: str | None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(f".{path.name}.{output.sha256[:12]}.part")
    if base64 is None:
        with part.open("a+b") as file:
            patiently(partial(_download_rest, api, output, file))
            digest = _sha256(file)
    else:
        part.write_bytes(content := b64decode(base64))
        digest = hashlib.sha256(content).hexdigest()
    try:
        if digest != output.sha256:
            raise MingaError("it arrived damaged; fetch again, or run `minga check` on the server")
        if output.name.endswith("/"):
            with part.open("rb") as archive:
                unpack(archive, path)
        else:
            part.replace(path)
    except BadZipFile as error:
        raise MingaError(f"the folder {output.name} is damaged: {error}") from None
    finally:
        part.unlink(missing_ok=True)


def _download_rest(api: Transport, output: OutputView, file: IO[bytes]) -> None:
    if (start := file.tell()) and start >= output.size:
        return
    headers = {"range": f"bytes={start}-"} if start else {}
    with api.exchange("GET", f"outputs/{output.id}", headers=headers) as response:
        if response.status_code != 206:
            file.truncate(0)
        file.writelines(response.iter_bytes())
