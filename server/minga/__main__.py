"""Starts the `minga` command, most of whose time would go into imports."""

import atexit
import gc
import os


def main() -> None:
    # Looking for them reads every installed package's metadata.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Imports make no garbage, and none needs collecting on the way out.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from minga.cli.main import run

    run()


if __name__ == "__main__":
    main()
