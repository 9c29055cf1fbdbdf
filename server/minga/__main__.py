"""Starts the `minga` command, most of whose time would go into imports."""

import atexit
import gc


def main() -> None:
    # Imports make no garbage, and none needs collecting on the way out.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from minga.cli.main import run

    run()


if __name__ == "__main__":
    main()
