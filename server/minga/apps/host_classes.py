"""Homogeneous redundancy: classes of hosts on which floating-point results come out the same.

Maths libraries choose their code by instruction set, not by model name, so that is what the fine
classes follow. A CPU that is newer than this file lands beside its nearest relatives.
"""

from minga.protocol.request import Profile

_SYSTEMS = {"android": "android", "linux": "linux", "windows": "windows", "darwin": "macos"}
_VENDORS = ("intel", "amd", "apple")
_X86_LEVELS = ("avx512f", "avx2", "avx")


def host_class(profile: Profile, level: str) -> str:
    """`level` is "coarse" or "fine"."""
    os_name, platform = profile.os_name.lower(), profile.platforms[0].lower()
    system = next((name for word, name in _SYSTEMS.items() if word in os_name), "other")
    described = f"{profile.cpu_vendor} {profile.cpu_model}".lower()
    vendor = next((name for name in _VENDORS if name in described), "other")
    if "arm" in platform or "aarch64" in platform or vendor == "apple" or "arm" in described:
        family = "arm"
    elif "86" in platform or vendor != "other":
        family = "x86"
    else:
        family = platform.partition("-")[0][:20].replace(" ", "_")
    if level == "coarse":
        return f"{system} {family}"
    features = profile.cpu_features.lower().split()
    instructions = next((name for name in _X86_LEVELS if name in features), "base")
    return f"{system} {family} {vendor} {instructions}"


def is_in_class(profile: Profile, name: str) -> bool:
    """By the level of that name, since an app's level can change while its jobs wait."""
    return host_class(profile, "coarse" if name.count(" ") == 1 else "fine") == name
