"""Why a task failed, in words."""

import re

from minga.db.states import TaskState
from minga.protocol.names import parse_output_name

_BY_EXIT_STATUS = {
    137: "the program was killed, perhaps for want of memory",
    132: "the program uses instructions that the CPU lacks",
    134: "the program aborted",
    136: "the program made an arithmetic fault",
    139: "the program crashed with a segmentation fault",
    194: "the client aborted it",
    195: "the program under the wrapper failed",
    196: "it used more disk than the job's `disk`",
    197: "it ran far beyond its deadline",
    198: "it used more memory than the volunteer allows",
    200: "the host did not start it before its deadline",
    201: "its GPU went missing",
    202: "the project no longer needed it",
    203: "the volunteer aborted it",
    -186: "a download failed",
    -187: "an upload failed",
    -226: "the program kept exiting without creating boinc_finish_called",
}
_BY_TRANSFER_ERROR = {
    "-161": "the program did not write {}",
    "-131": "{} is larger than the job's `disk`",
}
_TRANSFER_ERROR = re.compile(r"<file_name>([\w-]+)</file_name>\s*<error_code>(-\d+)")


_NOT_STARTED = (126, 127, -185, 0xC0000135 - 2**32, 0xC000007B - 2**32)
"""As a shell, the client and Windows say it."""
_SIGNS_OF_NOT_STARTING = re.compile(
    r"execv\(\) failed|^execv: |^can't run app: |error while loading shared libraries"
    r"|version `GLIBC|xcode-select: |future feature annotations|app exit status: 0x7f$"
    r"|^ModuleNotFoundError: ",
    re.MULTILINE,
)


def could_not_start(exit_status: int, stderr: str) -> bool:
    return exit_status in _NOT_STARTED or bool(
        exit_status and _SIGNS_OF_NOT_STARTING.search(stderr)
    )


def cause_of(
    state: TaskState,
    exit_status: int | None,
    stderr: str | None,
    objection: str | None,
    outputs: list[str],
) -> str | None:
    if state in (TaskState.ERROR, TaskState.OUTGROWN, TaskState.ABORTED):
        return _cause_of_error(exit_status or 0, stderr or "", outputs)
    if state == TaskState.UNSTARTED:
        return "the host lacks an interpreter, a library or a command that the program needs"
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
