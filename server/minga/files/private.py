"""Files that hold secrets."""

import os
from pathlib import Path


def write_privately(path: Path, content: str) -> None:
    path.touch(mode=0o600)
    with path.open("w", encoding="utf-8") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
