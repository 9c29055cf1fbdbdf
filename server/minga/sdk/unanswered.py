"""Remembers the keys of submissions that got no answer, for the program's next run."""

import os
from contextlib import suppress
from pathlib import Path


def _folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "minga", "unanswered")


def keep(key: str) -> None:
    _folder().mkdir(parents=True, exist_ok=True)
    (_folder() / key).touch()


def take(content_digest: str) -> str | None:
    """Each key goes to one caller only."""
    for path in _folder().glob(f"{content_digest}.*"):
        with suppress(FileNotFoundError):
            path.unlink()
            return path.name
    return None
