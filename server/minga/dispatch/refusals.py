"""Why a host was not given work. A refusal is data, so that one reason can reach every reader."""

from enum import IntEnum, auto
from typing import NamedTuple

from minga.protocol.resources import LABELS, Resource
from minga.units import counted, show_duration, show_size


class Rule(IntEnum):
    """In the order they are applied: the latest to refuse came nearest to sending something."""

    NO_JOBS = auto()
    NO_VERSION = auto()
    OTHER_RESOURCE = auto()
    PLAN_CLASS = auto()
    DEVICES = auto()
    MEMORY = auto()
    DISK = auto()
    DEADLINE = auto()
    ALL_TAKEN = auto()
    DAILY_QUOTA = auto()
    IN_PROGRESS = auto()
    TOO_SOON = auto()


class Refusal(NamedTuple):
    rule: Rule
    resource: Resource
    app: str = ""
    needs: float = 0
    has: float = 0
    detail: str = ""

    def __str__(self) -> str:
        kind, app, needs, has = LABELS[self.resource], self.app, self.needs, self.has
        match self.rule:
            case Rule.NO_JOBS:
                return "No jobs are waiting."
            case Rule.NO_VERSION:
                return f"{app} has no {kind} version for {self.detail}."
            case Rule.OTHER_RESOURCE:
                return f"The waiting {app} jobs are not for the {kind}."
            case Rule.PLAN_CLASS:
                return f"The {kind} version of {app} needs {self.detail}."
            case Rule.DEVICES:
                return f"{app} needs {needs:g} {self.detail}, and BOINC may use {has:g}."
            case Rule.MEMORY:
                return (
                    f"{app} needs {show_size(needs)} of memory, and BOINC may use "
                    f"{show_size(has)}. Your computing preferences may allow more."
                )
            case Rule.DISK:
                return (
                    f"{app} needs {show_size(needs)} of disk space, and BOINC may use "
                    f"{show_size(has)} more. Free some, or allow more in your preferences."
                )
            case Rule.DEADLINE:
                return (
                    f"This computer's {kind} would finish a task of {app} in "
                    f"{show_duration(needs)}, and the deadline is {show_duration(has)}."
                )
            case Rule.ALL_TAKEN:
                return f"The remaining {app} jobs are taken, or need another volunteer."
            case Rule.DAILY_QUOTA:
                return (
                    f"This computer has had its {counted(int(has), f'{kind} task')} of {app} for "
                    "today. Valid results raise that quota."
                )
            case Rule.IN_PROGRESS:
                limit = counted(int(has), f"{kind} task")
                return f"This computer is at its limit of {limit} in progress."
            case Rule.TOO_SOON:
                return f"Ask for work at most every {show_duration(needs)}."
