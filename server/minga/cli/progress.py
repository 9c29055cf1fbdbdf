"""Shows how far a long command has got: as bars in a terminal, and as lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TaskID

from minga import units

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def stages() -> Iterator[units.Progress]:
    bars: dict[str, TaskID] = {}
    said_at = time.monotonic()
    is_terminal = sys.stderr.isatty()
    with Progress(console=Console(stderr=True), transient=True, disable=not is_terminal) as shown:

        def advance(stage: str, done: int, size: int) -> None:
            nonlocal said_at
            if stage not in bars:
                bars[stage] = shown.add_task(stage)
            shown.update(bars[stage], completed=done, total=size)
            if not is_terminal and time.monotonic() > said_at + _SECONDS_BETWEEN_LINES:
                said_at = time.monotonic()
                print(f"{stage}: {done:,} of {size:,}", file=sys.stderr)

        yield advance
