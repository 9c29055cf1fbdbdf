"""The kinds of processor that a host can offer."""

from enum import StrEnum


class Resource(StrEnum):
    CPU = "cpu"
    NVIDIA = "nvidia"
    AMD = "amd"
    INTEL = "intel"
    APPLE = "apple"
    OTHER = "other"
    """Any other coprocessor. A host offers one such type at a time."""


LABELS = {
    Resource.CPU: "CPU",
    Resource.NVIDIA: "NVIDIA GPU",
    Resource.AMD: "AMD GPU",
    Resource.INTEL: "Intel GPU",
    Resource.APPLE: "Apple GPU",
    Resource.OTHER: "coprocessor",
}
WIRE_TYPES = {
    Resource.NVIDIA: "NVIDIA",
    Resource.AMD: "ATI",
    Resource.INTEL: "intel_gpu",
    Resource.APPLE: "apple_gpu",
}
# Clients before 7.0 call NVIDIA cards CUDA, and volunteers' own app_info.xml files still do.
BY_WIRE_TYPE = {name: resource for resource, name in WIRE_TYPES.items()} | {"CUDA": Resource.NVIDIA}
BY_REQUEST_TAG = {
    "coproc_cuda": Resource.NVIDIA,
    "coproc_ati": Resource.AMD,
    "coproc_intel_gpu": Resource.INTEL,
    "coproc_apple_gpu": Resource.APPLE,
    "coproc": Resource.OTHER,
}
ANONYMOUS_PLATFORM = "anonymous"
