"""Copies files from BOINC's download and upload folders into the blob store."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

from minga.boinc.importing.move import Move, Reading
from minga.errors import MingaError
from minga.files import store
from minga.files.blobs import Arrival, BlobStore
from minga.files.staging import stage
from minga.protocol.reply import md5_hex

_AT_ONCE = 1000


def fanned_out(folder: str, name: str, fanout: int) -> str:
    """Where BOINC keeps a file of that name."""
    if not fanout:
        return f"{folder}/{name}"
    return f"{folder}/{int(md5_hex(name)[1:8], 16) % fanout:x}/{name}"


def _arrival(blobs: BlobStore, path: str) -> Arrival:
    with open(path, "rb") as file:  # noqa: PTH123
        return blobs.arrival_from(file)


async def bring(move: Move, paths: Sequence[str]) -> list[tuple[int, str]]:
    """The id and SHA-256 of each."""
    brought = []
    for some in batched(paths, _AT_ONCE, strict=False):
        arrivals = await asyncio.to_thread(list, (_arrival(move.blobs, path) for path in some))
        await store.record(move.connection, move.blobs, arrivals)
        found = await store.find(move.connection, {blob.sha256 for blob, _ in arrivals})
        brought += [(found[blob.sha256][0], blob.sha256) for blob, _ in arrivals]
    return brought


def _is_a_digest(path: str) -> bool:
    return path.endswith(".md5") and Path(path[:-4]).exists()


def downloads(move: Reading) -> Iterator[os.DirEntry[str]]:
    folder, fanout = str(move.config.folder("download_dir", "download")), move.config.fanout
    if not Path(folder).is_dir():
        raise MingaError(f"there is no folder {folder}; check <download_dir> in config.xml")

    def files_in(place: str) -> Iterator[os.DirEntry[str]]:
        for entry in os.scandir(place):
            if entry.is_dir():
                yield from files_in(entry.path) if place == folder else ()
            elif entry.is_file() and entry.name.isprintable() and not _is_a_digest(entry.path):
                yield entry

    for entry in files_in(folder):
        usual = fanned_out(folder, entry.name, fanout)
        is_at_the_top = entry.path == f"{folder}/{entry.name}"
        # A compressed copy lies beside its original.
        packed = fanned_out(folder, entry.name.removesuffix(".gz"), fanout) + ".gz"
        if entry.path in (usual, packed) or (is_at_the_top and not Path(usual).exists()):
            yield entry
        else:
            move.trouble("files outside BOINC's own download folders stay behind", entry.path)


async def move_downloads(move: Move) -> None:
    """Every file is staged, since scripts may name one that no job uses yet."""
    done = 0
    for some in batched(downloads(move), _AT_ONCE, strict=False):
        brought = await bring(move, [entry.path for entry in some])
        digests = {entry.name: sha256 for entry, (_, sha256) in zip(some, brought, strict=True)}
        await stage(move.connection, None, digests, move.now, is_public=True)
        done += len(some)
        move.progress("files", done, done)
