"""The names that clients know jobs, tasks and files by.

Each ends in the key of its row, so no name is stored or indexed. The start is for people.
"""

import re
from typing import NamedTuple

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]+")
_JOB = r"[A-Za-z0-9_-]*_j([1-9][0-9]{0,17})"
_JOB_OR_TASK_NAME = re.compile(_JOB + r"(?:_[0-9]{1,4})?")
TASK_NAME = re.compile(_JOB + r"_([0-9]{1,4})")
_OUTPUT_NAME = re.compile(_JOB + r"_([0-9]{1,4})_r[0-9a-f]{12}_([0-9]{1,3})")


class TaskKey(NamedTuple):
    job_id: int
    attempt: int

    @property
    def number(self) -> int:
        """For BOINC's tools, which know a task by one."""
        return self.job_id * 10_000 + self.attempt


def _label(name: str) -> str:
    return _UNSAFE.sub("-", name)[:40]


def workunit_name(job_name: str, job_id: int) -> str:
    return f"{_label(job_name)}_j{job_id}"


def task_name(workunit: str, attempt: int) -> str:
    return f"{workunit}_{attempt}"


def output_name(task: str, salt: str, index: int) -> str:
    """`salt`, 12 hex digits, keeps others from guessing the name and asking for its size."""
    return f"{task}_r{salt}_{index}"


def input_name(sha256: str) -> str:
    return f"in_{sha256[:32]}"


def app_file_name(open_name: str, sha256: str, *, executable: bool) -> str:
    """Never the same for other content, which clients would not download again."""
    stem, dot, ending = open_name.rpartition("/")[2].partition(".")
    mode = "x" if executable else "r"
    # Windows starts a program by its ending.
    return f"{_label(stem)}_{sha256[:24]}{mode}{dot}{_label(ending.rpartition('.')[2])[:8]}"


def job_id_in(name: str) -> int | None:
    match = _JOB_OR_TASK_NAME.fullmatch(name)
    return int(match[1]) if match else None


def parse_task_name(name: str) -> TaskKey | None:
    match = TASK_NAME.fullmatch(name)
    return TaskKey(int(match[1]), int(match[2])) if match else None


def parse_output_name(name: str) -> tuple[TaskKey, int] | None:
    match = _OUTPUT_NAME.fullmatch(name)
    return (TaskKey(int(match[1]), int(match[2])), int(match[3])) if match else None


def output_position(name: str, task: str) -> str:
    """The position of one of that task's outputs, as digits. Empty for any other name."""
    start, _, position = name.rpartition("_")
    is_output = start[:-12] == f"{task}_r" and len(position) < 4 and position.isdigit()
    return position if is_output else ""
