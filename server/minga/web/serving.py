"""Serves a stored file, wherever it is held."""

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from fastapi import Request
from fastapi.responses import FileResponse, Response

_BYTES = "application/octet-stream"
_RESUMING = re.compile(r"bytes=([0-9]{1,9})-")


def attachment(name: str) -> dict[str, str]:
    """The headers of a private file that a browser is to save, and never to show."""
    return {
        "content-disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "x-content-type-options": "nosniff",
        "cache-control": "no-store",
    }


def file_response(
    request: Request, held: Path | bytes | None, headers: Mapping[str, str] = {}
) -> Response | None:
    """None if the file is not there."""
    if not isinstance(held, bytes):
        return FileResponse(held, 200, headers, _BYTES) if held and held.is_file() else None
    resuming = _RESUMING.fullmatch(request.headers.get("range", ""))
    if resuming and (start := int(resuming[1])) < len(held):
        part = {"content-range": f"bytes {start}-{len(held) - 1}/{len(held)}"}
        return Response(held[start:], 206, {**headers, **part}, _BYTES)
    return Response(held, 200, headers, _BYTES)
