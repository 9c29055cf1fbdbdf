"""Minga: a volunteer-computing project server for stock BOINC clients."""

from importlib import import_module
from typing import TYPE_CHECKING

from minga.errors import MingaError

if TYPE_CHECKING:
    from minga.sdk.batch import Batch
    from minga.sdk.job import Job
    from minga.sdk.project import Project
    from minga.sdk.sweeps import sweep

__all__ = ["Batch", "Job", "MingaError", "Project", "sweep"]

_MODULES = {"Batch": "batch", "Job": "job", "Project": "project", "sweep": "sweeps"}


def __getattr__(name: str) -> object:
    # Server processes import this package too, and have no use for an HTTP client.
    if name in _MODULES:
        return getattr(import_module(f"minga.sdk.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'minga' has no attribute {name!r}")
