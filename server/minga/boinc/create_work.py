"""Reads the flags of BOINC's `create_work`, and the lines that it takes with `--stdin`."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import isfinite

from minga.apps.templates import DECIDED_BY_MINGA, JOB_PARAMETERS, Settings, job_settings
from minga.boinc.descriptions import Description, remote_file
from minga.errors import MingaError, suggest
from minga.protocol.command_line import split_arguments

_OF_ONE_JOB = ("wu_name", "wu_template", "result_template", "command_line")
_IN_A_LINE = dict.fromkeys((*_OF_ONE_JOB, "priority", "target_host", "target_user"), 1) | {
    "remote_file": 3
}
_WITH_A_VALUE = (
    *(*JOB_PARAMETERS, *DECIDED_BY_MINGA, "min_quorum", "appname", "batch", "config_dir", "d"),
    *("keywords", "sub_appname", "target_team", "broadcast_user", "broadcast_team"),
)
_SWITCHES = ("broadcast", "stdin", "verbose", "continue_on_error")
_IN_THE_COMMAND = _IN_A_LINE | dict.fromkeys(_WITH_A_VALUE, 1) | dict.fromkeys(_SWITCHES, 0)
_NO_COUNTERPART = {
    "wu_id": "Minga gives out the ids",
    "hr_class": "a job's first task sets its class; see homogeneous_redundancy in app.toml",
}


@dataclass(slots=True)
class Flags:
    given: dict[str, str] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)

    def number(self, flag: str) -> float | None:
        return _number(flag, self.given[flag]) if flag in self.given else None

    def settings(self) -> Settings:
        """All but a team, whose name takes the server."""
        numbers = {flag: self.number(flag) for flag in self.given.keys() & JOB_PARAMETERS}
        if "broadcast_user" in self.given:
            numbers["target_user"] = self.number("broadcast_user")
        keywords = self.given.get("keywords", "").replace(",", " ").split()
        return job_settings(numbers) | ({"keywords": keywords} if keywords else {})

    @property
    def is_broadcast(self) -> bool:
        return any(flag.startswith("broadcast") for flag in self.given)


def _number(flag: str, text: str) -> float:
    try:
        if isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise MingaError(f"--{flag} takes a number, not {text!r}")


def _read(words: Iterable[str], known: Mapping[str, int]) -> Flags:
    flags, left = Flags(), deque(words)
    while left:
        if not (word := left.popleft()).startswith("-"):
            flags.files.append(word)
            continue
        if (flag := word.lstrip("-")) in _NO_COUNTERPART:
            raise MingaError(f"--{flag} has no counterpart: {_NO_COUNTERPART[flag]}")
        if flag not in known:
            raise MingaError(f"there is no flag {word} here; {suggest(flag, known)}")
        if len(left) < known[flag]:
            raise MingaError(f"{word} lacks a value")
        values = [left.popleft() for _ in range(known[flag])]
        if flag == "remote_file":
            flags.files.append(remote_file(values[0], _number(flag, values[1]), values[2]))
        else:
            flags.given[flag] = "".join(values)
    return flags


def read_command(words: Iterable[str]) -> Flags:
    flags = _read(words, _IN_THE_COMMAND)
    if not flags.given.get("appname"):
        raise MingaError("give the app's name with --appname")
    if "stdin" in flags.given and flags.files:
        raise MingaError("with --stdin, each job's files go on its line")
    return flags


def read_line(line: str) -> Flags:
    return _read(split_arguments(line.strip().replace("\t", " ")), _IN_A_LINE)


def description(command: Flags, line: Flags, index: int) -> Description:
    """Of one line. Its command line goes after the command's."""
    stem = command.given.get("wu_name")
    parts = (each.given.get("command_line") for each in (command, line))
    return Description(
        line.given.get("wu_name") or (f"{stem}_{index}" if stem else ""),
        " ".join(filter(None, parts)),
        line.files,
        line.settings() if line.given.keys() - _OF_ONE_JOB else {},
    )
