"""PostgreSQL's programs for the private cluster: conda-forge's build, fetched once."""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

from minga.db.file_lock import exclusive_lock
from minga.errors import MingaError

DEFAULT_MAJOR = "18"


def cache_folder() -> Path:
    if os.geteuid() == 0:
        # The cluster runs as another user, who cannot enter root's home.
        return Path("/var/cache/minga")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "minga"


def fetch_postgres(major: str) -> Path:
    """The `bin` folder of that major version."""
    prefix = cache_folder() / f"postgresql-{major}"
    complete = prefix / ".complete"
    if not complete.exists():
        umask = os.umask(0o022)
        try:
            prefix.mkdir(parents=True, exist_ok=True)
            with exclusive_lock(prefix.with_suffix(".lock")):
                if not complete.exists():
                    print(f"Fetching PostgreSQL {major} into {prefix}, once.", file=sys.stderr)
                    asyncio.run(_install(major, prefix))
                    complete.touch()
        except PermissionError as error:
            raise MingaError(
                f"PostgreSQL is kept in {prefix}, but this user may not write to {error.filename}; "
                "give the user a home, or set XDG_CACHE_HOME, postgres_bin or database_url"
            ) from error
        except Exception as error:  # Rattler's many error types share no base class.
            raise MingaError(
                f"could not fetch PostgreSQL {major} ({' '.join(str(error).split())}); connect to "
                "the internet, or set postgres_bin or database_url"
            ) from error
        finally:
            os.umask(umask)
    return prefix / "bin"


async def _install(major: str, prefix: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
        packages = await solve(
            ["conda-forge"],
            [f"postgresql {major}.*"],
            gateway=Gateway(cache_dir=Path(downloads)),
            virtual_packages=VirtualPackage.detect(),
        )
        await install(packages, prefix, cache_dir=Path(downloads), show_progress=False)
