"""Minga: a volunteer-computing project server for stock BOINC clients."""

from importlib import import_module
from typing import TYPE_CHECKING

from minga.errors import MingaError

if TYPE_CHECKING:
    from minga.sdk.project import Project

__all__ = ["MingaError", "Project"]


def __getattr__(name: str) -> object:
    # Server processes import this package too, and have no use for an HTTP client.
    if name == "Project":
        return import_module("minga.sdk.project").Project
    raise AttributeError(f"module 'minga' has no attribute {name!r}")
