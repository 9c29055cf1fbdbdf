"""Why a task failed, in words."""

import re

from minga.db.states import TaskState
from minga.protocol.names import parse_output_name

_BY_EXIT_STATUS = {
    127: "the program, or a command in it, could not be started",
    194: "the client aborted it",
    196: "it used more disk than the job's `disk`",
    197: "it ran far beyond its deadline",
    198: "it used more memory than the volunteer allows",
    200: "the host did not start it before its deadline",
    201: "its GPU went missing",
    202: "the project no longer needed it",
    203: "the volunteer aborted it",
    -185: "the client could not start the program",
    -186: "a download failed",
    -187: "an upload failed",
    -226: "the program kept exiting without creating boinc_finish_called",
}
_BY_TRANSFER_ERROR = {
    "-161": "the program did not write {}",
    "-131": "{} is larger than the job's `disk`",
}
_TRANSFER_ERROR = re.compile(r"<file_name>([\w-]+)</file_name>\s*<error_code>(-\d+)")


def cause_of(
    state: TaskState,
    exit_status: int | None,
    stderr: str | None,
    objection: str | None,
    outputs: list[str],
) -> str | None:
    if state in (TaskState.ERROR, TaskState.ABORTED):
        return _cause_of_error(exit_status or 0, stderr or "", outputs)
    if state == TaskState.REJECTED:
        return f"the validator rejected it ({objection})"
    return "an output did not arrive whole" if state == TaskState.INCOMPLETE else None


def _cause_of_error(exit_status: int, stderr: str, outputs: list[str]) -> str:
    if exit_status:
        return _BY_EXIT_STATUS.get(exit_status, f"the program exited with status {exit_status}")
    for name, code in _TRANSFER_ERROR.findall(stderr):
        output = parse_output_name(name)
        if output and output[1] < len(outputs) and code in _BY_TRANSFER_ERROR:
            return _BY_TRANSFER_ERROR[code].format(repr(outputs[output[1]]))
    return "the client could not deliver the outputs"
