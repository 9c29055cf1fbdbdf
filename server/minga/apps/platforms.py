"""The platform names that stock clients report."""

from minga.errors import MingaError, suggest

ANY_UNIX = "unix"
"""A folder name that stands for all of UNIX_PLATFORMS: handy for scripts."""
UNIX_PLATFORMS = (
    "x86_64-pc-linux-gnu",
    "aarch64-unknown-linux-gnu",
    "x86_64-apple-darwin",
    "arm64-apple-darwin",
)
_OTHER_PLATFORMS = (
    "i686-pc-linux-gnu",
    "x86_64-pc-linux-musl",
    "aarch64-unknown-linux-musl",
    "arm-unknown-linux-gnueabihf",
    "arm-unknown-linux-gnueabi",
    "powerpc64le-unknown-linux-gnu",
    "riscv64-unknown-linux-gnu",
    "i686-apple-darwin",
    "x86_64-pc-freebsd",
    "windows_x86_64",
    "windows_intelx86",
    "windows_arm64",
    "aarch64-android-linux-gnu",
    "arm-android-linux-gnu",
    "x86_64-android-linux-gnu",
    "x86-android-linux-gnu",
)


def expand(platform: str) -> tuple[str, ...]:
    if platform == ANY_UNIX:
        return UNIX_PLATFORMS
    known = (ANY_UNIX, *UNIX_PLATFORMS, *_OTHER_PLATFORMS)
    # A name of three or more parts may be a system that is newer than this list.
    if platform not in known and platform.count("-") < 2:
        raise MingaError(f"no client reports the platform {platform!r}; {suggest(platform, known)}")
    return (platform,)


def is_known(platform: str) -> bool:
    return platform in UNIX_PLATFORMS or platform in _OTHER_PLATFORMS


def runs_launcher(platform: str) -> bool:
    return not platform.startswith("windows") and "android" not in platform
