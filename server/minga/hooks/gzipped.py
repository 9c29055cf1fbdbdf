"""Compares gzip files by what they hold."""

import gzip
import hashlib
import zlib
from functools import lru_cache

from minga.hooks.result import File
from minga.units import GB, MB, show_size

DEFAULT_MAX_UNPACKED = 4 * GB
_HEADER_SIZE = 10
_SIGNATURE = b"\x1f\x8b\x08"


class UnsoundError(Exception):
    """What is wrong with the file, as the end of a sentence."""


@lru_cache(256)
def unpacked_digest(file: File, max_size: float) -> bytes:
    digest, size = hashlib.sha256(), 0
    with file.open() as packed:
        header = packed.read(_HEADER_SIZE)
        if len(header) < _HEADER_SIZE or not header.startswith(_SIGNATURE):
            raise UnsoundError("is not a gzip file")
        packed.seek(0)
        try:
            with gzip.open(packed) as unpacked:
                while chunk := unpacked.read(MB):
                    if (size := size + len(chunk)) > max_size:
                        raise UnsoundError(f"unpacks to over max_unpacked, {show_size(max_size)}")
                    digest.update(chunk)
        except gzip.BadGzipFile, EOFError, zlib.error:
            raise UnsoundError("is a damaged gzip file") from None
    return digest.digest()
