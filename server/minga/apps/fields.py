"""The kinds of value that `app.toml`, jobs and settings are made of."""

import re
from collections import Counter
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from minga.launcher.launch import wire_name
from minga.units import DAY, TB, parse_duration, parse_size

MAX_NAME_BYTES = 200

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_VERSION = re.compile(r"([0-9]{1,6})(?:\.([0-9]{1,2}))?")
_PATH_PART = r"[A-Za-z0-9_+=@][A-Za-z0-9_.+=@-]*"
_OPEN_NAME = re.compile(f"{_PATH_PART}(/{_PATH_PART})*")
_CLIENTS_OWN = re.compile(r"init_data\.xml|stderr\.txt|boinc_(finish_called|mmap_file|lockfile)")


def _name(name: str) -> str:
    if not _NAME.fullmatch(name) or ".." in name:
        raise ValueError(f"{name!r} must be up to 63 ASCII letters, digits, '_', '-' or '.'")
    return name


def check_label(name: str) -> str:
    """Jobs and batches lend their names to folders and to addresses."""
    if name in ("", ".", "..") or "/" in name or "\\" in name or not name.isprintable():
        raise ValueError(f"{name!r} cannot name a folder; leave out slashes and control characters")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(f"{name[:30]!r}... is over {MAX_NAME_BYTES} bytes; shorten it")
    return name


def _size(size: float) -> float:
    if size < 10_000:
        raise ValueError(f'{size:g} bytes is too little for any task; give a unit, as in "512 MB"')
    return size


def _duration(seconds: float) -> float:
    if seconds > 366 * DAY:
        raise ValueError("it can be at most 366 days")
    return seconds


def check_open_name(name: str) -> str:
    if not _OPEN_NAME.fullmatch(name) or ".." in name or len(name) > 120:
        raise ValueError(
            f"{name!r} cannot name a file on volunteers' hosts; use up to 120 ASCII letters, "
            "digits, '_', '-', '.' and '/'"
        )
    if _CLIENTS_OWN.fullmatch(name.lower()):
        raise ValueError(f"the BOINC client keeps its own {name!r} beside the program; rename it")
    return name


def _file_or_folder(name: str) -> str:
    check_open_name(wire_name(name))
    return name


def check_distinct(open_names: list[str]) -> None:
    """Letter case aside, as on Windows and macOS."""
    for name, count in Counter(name.lower().rstrip("/") for name in open_names).items():
        if count > 1:
            raise ValueError(
                f"two of the app's files, inputs and outputs are named {name!r}; rename one, or "
                "delete the file if a trial run left it in the version's folder"
            )


def version_number(label: str) -> int:
    """As BOINC counts: 1.5 and 1.05 are both 105, and a plain integer stands for itself."""
    if not (match := _VERSION.fullmatch(label)):
        raise ValueError(f"{label!r} is not a version number; write it like 1.0 or 2.13")
    return int(match[1]) * 100 + int(match[2]) if match[2] else int(match[1])


def _version(value: object) -> object:
    if isinstance(value, float):
        raise ValueError(f'put the version in quotes, as in "{value}", since 1.1 is not 1.10')
    return version_number(value.strip()) if isinstance(value, str) else value


def _has_a_unit(duration: object) -> object:
    if isinstance(duration, str) and not duration.strip()[-1:].isalpha():
        raise ValueError(f'give a unit, as in "{duration} days"')
    return duration


Id = Annotated[int, Field(ge=1, lt=2**31)]
Weight = Annotated[float, Field(ge=1e-6, le=1e6)]
VersionNumber = Annotated[Id, BeforeValidator(_version)]
Name = Annotated[str, AfterValidator(_name)]
Label = Annotated[str, AfterValidator(check_label)]
OpenName = Annotated[str, AfterValidator(check_open_name)]
FileOrFolder = Annotated[str, AfterValidator(_file_or_folder)]
"""A folder's name ends in a slash."""
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Signature = Annotated[str, Field(pattern=r"^([0-9a-f]{64}\n){4}\.$")]
Size = Annotated[float, Field(le=1024 * TB), BeforeValidator(parse_size), AfterValidator(_size)]
Duration = Annotated[float, Field(ge=1), BeforeValidator(parse_duration), AfterValidator(_duration)]
Lifetime = Annotated[Duration, BeforeValidator(_has_a_unit)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class View(BaseModel):
    """What the API answers with."""

    # Most commands use few of these, and building them all would slow their start.
    model_config = ConfigDict(defer_build=True)
