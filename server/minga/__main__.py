"""Starts the `minga` command, most of whose time would go into imports."""

import atexit
import gc
import sys


def main() -> None:
    # httpx does without its own command, and without the three libraries that this loads.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    # Imports make no garbage, and none needs collecting on the way out.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from minga.cli.main import run

    run()


if __name__ == "__main__":
    main()
