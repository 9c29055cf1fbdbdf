"""An app's `app.toml`, and the form in which an app is published."""

import re
from collections import Counter
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from minga.protocol.resources import Resource
from minga.settings import InProgressLimits
from minga.units import DAY, GB, HOUR, MB, TB, parse_duration, parse_size, split_list

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_VERSION = re.compile(r"([0-9]{1,6})(?:\.([0-9]{1,2}))?")
_PATH_PART = r"[A-Za-z0-9_+=@][A-Za-z0-9_.+=@-]*"
_OPEN_NAME = re.compile(f"{_PATH_PART}(/{_PATH_PART})*")
_CLIENTS_OWN = re.compile(r"init_data\.xml|stderr\.txt|boinc_(finish_called|mmap_file|lockfile)")


def _name(name: str) -> str:
    if not _NAME.fullmatch(name) or ".." in name:
        raise ValueError(f"{name!r} must be up to 63 ASCII letters, digits, '_', '-' or '.'")
    return name


def _size(size: float) -> float:
    if size < 10_000:
        raise ValueError(f'{size:g} bytes is too little for any task; give a unit, as in "512 MB"')
    return size


def check_open_name(name: str) -> str:
    if not _OPEN_NAME.fullmatch(name) or ".." in name or len(name) > 120:
        raise ValueError(
            f"{name!r} cannot name a file on volunteers' hosts; use up to 120 ASCII letters, "
            "digits, '_', '-', '.' and '/'"
        )
    if _CLIENTS_OWN.fullmatch(name.lower()):
        raise ValueError(f"the BOINC client keeps its own {name!r} beside the program; rename it")
    return name


def check_distinct(open_names: list[str]) -> None:
    """Letter case aside, as on Windows and macOS."""
    for name, count in Counter(name.lower() for name in open_names).items():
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


Id = Annotated[int, Field(ge=1, lt=2**31)]
Weight = Annotated[float, Field(ge=1e-6, le=1e6)]
VersionNumber = Annotated[Id, BeforeValidator(_version)]
Name = Annotated[str, AfterValidator(_name)]
OpenName = Annotated[str, AfterValidator(check_open_name)]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Size = Annotated[float, Field(le=1024 * TB), BeforeValidator(parse_size), AfterValidator(_size)]
Duration = Annotated[float, Field(ge=1, le=366 * DAY), BeforeValidator(parse_duration)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Placement(Strict):
    """Where jobs run, and how soon. It can be changed while they wait."""

    priority: int | None = Field(None, ge=-1000, le=1000)
    host: Id | None = None
    volunteer: Id | None = None
    team: str | None = Field(None, max_length=100, pattern=r"^[^\x00]+$")
    resource: Resource | None = None
    version: VersionNumber | None = None
    cpus: float | None = Field(None, ge=0.01, le=4096)
    gpus: float | None = Field(None, ge=0, le=64)


class JobSettings(Placement):
    flops: float = Field(1e13, ge=1, le=1e24)
    memory: Size = 200 * MB
    disk: Size = 1 * GB
    deadline: Duration = 3 * DAY
    size_class: int | None = Field(None, ge=0, le=9)
    keywords: Annotated[list[Id], BeforeValidator(split_list)] = Field([], max_length=50)


class Manifest(Strict):
    name: Name
    inputs: list[OpenName] = Field(["in"], max_length=100)
    outputs: list[OpenName] = Field(["out"], max_length=100)
    main: str | None = None
    quorum: int = Field(2, ge=1, le=10)
    validator: Literal["bitwise"] = "bitwise"
    fraction_done_exact: bool = False
    weight: Weight = 1
    beta: bool = False
    beta_versions: list[VersionNumber] = Field([])
    deprecated_versions: list[VersionNumber] = Field([])
    min_version: VersionNumber | None = None
    homogeneous_redundancy: Literal["off", "coarse", "fine"] = "off"
    homogeneous_version: bool = False
    reliable_retries: bool = False
    retry_deadline_factor: float = Field(0.5, ge=0.01, le=1)
    release_after: Duration = 6 * HOUR
    size_classes: int = Field(1, ge=1, le=10)
    sticky: list[str] = Field([])
    non_cpu_intensive: bool = False
    limits: InProgressLimits = InProgressLimits()
    job: JobSettings = JobSettings()

    @model_validator(mode="after")
    def _has_sound_names(self) -> Self:
        check_distinct(self.inputs + self.outputs)
        for name in set(self.sticky) - set(self.inputs):
            raise ValueError(f"sticky names {name!r}, which is not one of the inputs")
        return self


class VersionKind(StrEnum):
    LAUNCHED = "launched"
    """A plain program, started by Minga's launcher."""
    BOINC_API = "boinc_api"
    """A program that links BOINC's library."""
    BARE = "bare"
    """A plain program on a platform that the launcher does not run on."""


class VersionFile(Strict):
    open_name: OpenName
    sha256: Sha256
    signature: str = Field(pattern=r"^([0-9a-f]{64}\n){4}\.$")
    is_executable: bool
    is_main: bool


class VersionSpec(Strict):
    number: int = Field(ge=1, le=10**8)
    platform: Name
    plan_class: Name | Literal[""]
    kind: VersionKind
    api_version: str = Field(pattern=r"^([0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4})?$")
    files: list[VersionFile] = Field(min_length=1, max_length=1000)

    @model_validator(mode="after")
    def _has_one_main_program(self) -> Self:
        if sum(file.is_main and file.is_executable for file in self.files) != 1:
            raise ValueError("a version needs exactly one executable main program")
        return self

    @property
    def label(self) -> str:
        return version_label(self.number, self.platform, self.plan_class)


class Publication(Strict):
    manifest: Manifest
    versions: list[VersionSpec] = Field(min_length=1, max_length=1000)

    @model_validator(mode="after")
    def _has_distinct_names(self) -> Self:
        for version in self.versions:
            names = [file.open_name for file in version.files]
            check_distinct(names + self.manifest.inputs + self.manifest.outputs)
        return self


class Published(Strict):
    app: str
    added: list[str]
    unchanged: list[str]
    notes: list[str]


def show_version(number: int) -> str:
    return f"{number // 100}.{number % 100:02}"


def version_label(number: int, platform: str, plan_class: str) -> str:
    return f"{show_version(number)}/{platform}{plan_class and '__'}{plan_class}"
