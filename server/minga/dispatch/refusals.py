"""Why a host was not given work. A refusal is data, so that one reason can reach every reader."""

from enum import IntEnum, auto
from typing import NamedTuple

from minga.protocol.resources import LABELS, Resource
from minga.units import counted, show_duration, show_size


class Rule(IntEnum):
    """Where several refuse, the last of them here is the one that the volunteer hears."""

    NO_JOBS = auto()
    PLACED_ELSEWHERE = auto()
    HAS_LIGHT_TASK = auto()
    OTHER_RESOURCE = auto()
    NO_VERSION = auto()
    CPU_BOUND = auto()
    NONE_LEFT = auto()
    COMMITTED = auto()
    RELIABLE_ONLY = auto()
    OWN_JOBS = auto()
    SAME_NETWORK = auto()
    BETA = auto()
    RECALLED = auto()
    ARGUMENTS = auto()
    PREFERENCES = auto()
    PLAN_CLASS = auto()
    CANNOT_START = auto()
    DEVICES = auto()
    MEMORY = auto()
    DISK = auto()
    DEADLINE = auto()
    ON_TRIAL = auto()
    WOULD_DELAY = auto()
    KEPT_FOR_IDLE = auto()
    DAILY_QUOTA = auto()
    IN_PROGRESS = auto()
    TOO_SOON = auto()
    BLOCKED = auto()

    @property
    def may_pass_soon(self) -> bool:
        """Whether work is likely to come without anyone changing anything."""
        return not (self in (Rule.NO_VERSION, Rule.BLOCKED) or Rule.BETA <= self <= Rule.DISK)

    @property
    def remedy(self) -> str:
        return _WORDINGS[self].to_admin


class _Wording(NamedTuple):
    to_volunteer: str
    to_admin: str
    """What change would help."""


_WORDINGS = {
    Rule.NO_JOBS: _Wording("No jobs are waiting for this computer.", "Submit jobs."),
    Rule.PLACED_ELSEWHERE: _Wording(
        "No jobs are waiting for this computer.",
        "The work is placed on others. Clear its `host`, `volunteer` or `team`.",
    ),
    Rule.HAS_LIGHT_TASK: _Wording(
        "This computer has its one task of {app}.",
        "Attach more hosts: the app is non_cpu_intensive.",
    ),
    Rule.OTHER_RESOURCE: _Wording(
        "The waiting {app} jobs are not for the {kind}.",
        "Clear its `resource` and `gpus`.",
    ),
    Rule.NO_VERSION: _Wording(
        "{app} has no {kind} version for {detail}.",
        "Publish a version for that platform, or see to `min_version` and `minga app versions`.",
    ),
    Rule.COMMITTED: _Wording(
        "The waiting {app} jobs must be repeated {detail}.",
        "Wait for the app's `release_after`, or shorten it.",
    ),
    Rule.RELIABLE_ONLY: _Wording(
        "The waiting {app} jobs are retries, for computers with {needs:g} valid results in a row.",
        "Wait for the app's `release_after`, or trust a host.",
    ),
    Rule.NONE_LEFT: _Wording(
        "The remaining {app} jobs are taken, too large for this computer, or for someone else.",
        "Submit more jobs.",
    ),
    Rule.OWN_JOBS: _Wording(
        "The remaining {app} jobs need another volunteer, to confirm your results.",
        "Attach a computer under another account, or use `minga host trust`.",
    ),
    Rule.SAME_NETWORK: _Wording(
        "The remaining {app} jobs need a volunteer at another network address, to confirm results.",
        "Attach a computer elsewhere, or list the network in `exempt_networks`. Behind a proxy, "
        "set `trusted_proxies`.",
    ),
    Rule.RECALLED: _Wording(
        "The project has stopped taking results from {detail}.",
        "See `minga recall list`. Publish a mended version, or use `minga recall lift`.",
    ),
    Rule.BETA: _Wording(
        "{app} is being tested. Allow beta work in your project preferences to help.",
        "Take the app or the version out of beta.",
    ),
    Rule.ARGUMENTS: _Wording(
        "The {app} version for this computer cannot be given the waiting jobs' arguments.",
        "Keep arguments to letters, digits and _.,:=+/@- or put them in an input file.",
    ),
    Rule.CANNOT_START: _Wording(
        "{app} could not start on this computer, which may lack Python 3.7 or a library. It will "
        "be tried again tomorrow.",
        "See `minga failures BATCH`. Publish a new version, or mend the host and use "
        "`minga host reset`.",
    ),
    Rule.PREFERENCES: _Wording(
        "Your project preferences {detail}.", "Only the volunteer should change that."
    ),
    Rule.PLAN_CLASS: _Wording(
        "The {kind} version of {app} needs {detail}.",
        "Loosen the plan class, or publish a version with another.",
    ),
    Rule.DEVICES: _Wording(
        "{app} needs {needs:g} {kind}s, and BOINC may use {has:g}. Preferences may allow more.",
        "Lower its `cpus` or `gpus`.",
    ),
    Rule.MEMORY: _Wording(
        "{app} needs {needs_size} of memory, and BOINC may use {has_size}. Your computing "
        "preferences may allow more.",
        "Submit the jobs with less `memory`, if they can do with it.",
    ),
    Rule.DISK: _Wording(
        "{app} needs {needs_size} of disk space, and BOINC may use {has_size} more. Free some, or "
        "allow more in your computing preferences.",
        "Submit the jobs with less `disk`, if they can do with it.",
    ),
    Rule.DEADLINE: _Wording(
        "This computer's {kind} would finish a task of {app} in {needs_time}, and the deadline is "
        "{has_time}. More work comes as it finishes what it has, or if it computes for longer.",
        "Submit the jobs with a longer `deadline`, or fewer `flops`.",
    ),
    Rule.CPU_BOUND: _Wording(
        "The waiting {app} jobs gain little from a GPU, so they go to CPUs.",
        "See `minga report efficiency`. `resource=gpu` overrules it.",
    ),
    Rule.ON_TRIAL: _Wording(
        "New {app} jobs go to GPUs one at a time, until it is known whether that pays.",
        "Wait for results from both CPUs and GPUs, or set `resource`.",
    ),
    Rule.WOULD_DELAY: _Wording(
        "The last {app} jobs go to computers that will return them within {has_time}. This one "
        "might take {needs_time}.",
        "Submit more jobs, or set `hurry=false`.",
    ),
    Rule.KEPT_FOR_IDLE: _Wording(
        "The last {app} jobs are kept for computers that have nothing to do.", "Submit more jobs."
    ),
    Rule.DAILY_QUOTA: _Wording(
        "This computer has had its {tasks} of {app} for today. Valid results raise that quota.",
        "See why its tasks fail, or raise `daily_quota`.",
    ),
    Rule.IN_PROGRESS: _Wording(
        "This computer is at its limit of {tasks} in progress{detail}. More come as it reports.",
        "Raise the limit under [limits].",
    ),
    Rule.TOO_SOON: _Wording(
        "Ask for work at most every {needs_time}.", "Lower `request_interval`."
    ),
    Rule.BLOCKED: _Wording(
        "The project has blocked this computer or its account.", "Unblock it on its page."
    ),
}


class Refusal(NamedTuple):
    rule: Rule
    resource: Resource | None
    app: str = ""
    needs: float = 0
    has: float = 0
    detail: str = ""

    def __str__(self) -> str:
        kind = LABELS[self.resource] if self.resource else ""
        return _WORDINGS[self.rule].to_volunteer.format(
            **self._asdict(),
            kind=kind,
            needs_size=show_size(self.needs),
            has_size=show_size(self.has),
            needs_time=show_duration(self.needs),
            has_time=show_duration(self.has),
            tasks=counted(int(self.has), f"{kind} task".lstrip()),
        )
