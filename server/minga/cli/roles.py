"""The kinds of process that `minga up` can run."""

from enum import StrEnum


class Role(StrEnum):
    ALL = "all"
    WEB = "web"
    DUTIES = "duties"
