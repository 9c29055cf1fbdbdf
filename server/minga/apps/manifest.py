"""An app's `app.toml`, and the form in which an app is published."""

from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from minga.apps.fields import (
    Duration,
    FileOrFolder,
    Id,
    Label,
    Name,
    OpenName,
    Sha256,
    Signature,
    Size,
    Strict,
    VersionNumber,
    Weight,
    check_distinct,
)
from minga.apps.hook_settings import Delivery, Generator, Validator
from minga.errors import MingaError, describe, suggest
from minga.protocol.command_line import MAX_BYTES, PASS_THROUGH, Oddness
from minga.settings import InProgressLimits
from minga.units import DAY, GB, HOUR, MB, split_list

MAX_CREDIT = 73_000_000
"""For one task: a year at 1 TFLOPS."""

NO_VERSIONS = (
    "the app has no versions; put the program in a folder such as 1.0/unix or "
    "1.0/x86_64-pc-linux-gnu"
)

EnvName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,99}$")]
EnvValue = Annotated[str, Field(max_length=4000, pattern=r"^[^\x00]*$", coerce_numbers_to_str=True)]
Flops = Annotated[float, Field(ge=1, le=1e24)]
Stage = Literal["live", "beta", "deprecated", "paused"]
CreditMode = Literal["pfc", "runtime", "fixed", "none"]


Need = Literal["flops", "memory", "disk", "deadline"]


def _as_a_set(needs: tuple[Need, ...]) -> tuple[Need, ...]:
    return tuple(sorted(set(needs)))


class Placement(Strict):
    """Where jobs run, and how soon. It can be changed while they wait."""

    priority: int | None = Field(None, ge=-1000, le=1000)
    host: Id | None = None
    volunteer: Id | None = None
    team: str | None = Field(None, max_length=100, pattern=r"^[^\x00]+$")
    resource: Literal["auto", "cpu", "gpu", "nvidia", "amd", "intel", "apple", "other"] | None = (
        None
    )
    version: VersionNumber | None = None
    cpus: float | None = Field(None, ge=0.01, le=4096)
    gpus: float | None = Field(None, ge=0, le=64)
    label: Label | None = None
    exact: Annotated[tuple[Need, ...], BeforeValidator(split_list), AfterValidator(_as_a_set)] = ()
    hurry: bool | None = None


class JobSettings(Placement):
    flops: Flops = 1e13
    memory: Size = 200 * MB
    disk: Size = 1 * GB
    deadline: Duration = 3 * DAY
    credit: float | None = Field(None, ge=0, le=MAX_CREDIT)
    size_class: int | None = Field(None, ge=0, le=9)
    keywords: Annotated[list[Id], BeforeValidator(split_list)] = Field([], max_length=50)


LAYOUT_KEYS = frozenset(
    ("inputs", "outputs", "optional_outputs", "copied", "gzipped", "sticky", "kept", "fixed_inputs")
) | {"args", "quorum"}


class Manifest(Strict):
    name: Name
    title: str = Field("", max_length=200)
    inputs: list[FileOrFolder] = Field(["in"], max_length=100)
    outputs: list[FileOrFolder] = Field(["out"], max_length=100)
    optional_outputs: list[str] = Field([])
    copied: list[str] = Field([])
    gzipped: list[str] = Field([])
    kept: list[str] = Field([])
    fixed_inputs: dict[str, str] = Field({})
    args: str = Field("", max_length=MAX_BYTES)
    main: str | None = None
    stdin: str | None = None
    stdout: str | None = None
    env: dict[EnvName, EnvValue] = Field({}, max_length=100)
    checkpoint: str = Field(
        "checkpoint", pattern=r"^[\w*?+=@-]+([./][\w*?+=@-]+)*$", max_length=120
    )
    quorum: int = Field(2, ge=1, le=10)
    adaptive_replication: bool = False
    validator: Validator = Field(default_factory=Validator)
    delivery: Delivery | None = None
    generator: Generator | None = None
    credit: CreditMode = "pfc"
    fraction_done_exact: bool = False
    weight: Weight = 1
    beta: bool = False
    min_version: VersionNumber | None = None
    homogeneous_redundancy: Literal["off", "coarse", "fine"] = "off"
    homogeneous_version: bool = False
    reliable_retries: bool = False
    retry_deadline_factor: float = Field(0.5, ge=0.01, le=1)
    release_after: Duration = 6 * HOUR
    max_growth: float = Field(1000, ge=1, le=1e6)
    size_classes: int = Field(1, ge=1, le=10)
    sticky: list[str] = Field([])
    non_cpu_intensive: bool = False
    limits: InProgressLimits = Field(default_factory=InProgressLimits)
    job: JobSettings = Field(default_factory=JobSettings)

    @model_validator(mode="after")
    def _has_sound_names(self) -> Self:
        check_distinct(self.inputs + self.outputs)
        for key, names, among in (
            ("stdin", filter(None, [self.stdin]), "inputs"),
            ("stdout", filter(None, [self.stdout]), "outputs"),
            ("sticky", self.sticky, "inputs"),
            ("kept", self.kept, "inputs"),
            ("fixed_inputs", self.fixed_inputs, "inputs"),
            ("copied", set(self.copied) - set(self.outputs), "inputs"),
            ("gzipped", self.gzipped, "outputs"),
            ("optional_outputs", self.optional_outputs, "outputs"),
            ("validator.ignore", self.validator.ignore, "outputs"),
        ):
            for name in set(names) - set(getattr(self, among)):
                raise ValueError(f"{key} names {name!r}, which is not one of the {among}")
        return self

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.credit == "fixed") != (self.job.credit is not None):
            raise ValueError('credit = "fixed" and an amount of credit under [job] go together')
        if f"{self.stdin} {self.stdout} ".count("/ "):
            raise ValueError("stdin and stdout must be files, not folders")
        compares = self.validator.kind in ("bitwise", "gzip", "numeric")
        if compares and self.outputs and set(self.outputs) <= set(self.validator.ignore):
            raise ValueError('the validator ignores every output; if that is meant, use "trivial"')
        if self.adaptive_replication and self.quorum < 2:
            raise ValueError("adaptive_replication needs a quorum of 2 or more to check hosts with")
        return self

    def with_layout(self, layout: Mapping[str, Any]) -> Manifest:
        """As it holds for jobs that bring templates of their own."""
        for key in layout.keys() - LAYOUT_KEYS:
            raise MingaError(f"a layout has no key {key!r}; {suggest(key, LAYOUT_KEYS)}")
        whole = self.model_dump(mode="json") | dict(layout)
        whole["validator"]["ignore"] = []
        whole["adaptive_replication"] = False
        try:
            return Manifest.model_validate(whole) if layout else self
        except ValidationError as error:
            raise MingaError(f"the jobs' layout: {describe(error.errors())}") from None

    @property
    def server_code(self) -> tuple[list[str], list[str]]:
        """The Python functions and the scripts that the server is to run."""
        validator, delivery = self.validator, self.delivery
        own = [validator.check, validator.compare]
        functions = [each.function for each in (delivery, self.generator) if each]
        scripts = [delivery.script] if delivery else []
        (scripts if validator.kind == "script" else functions).extend(own)
        return list(filter(None, functions)), list(filter(None, scripts))


class VersionKind(StrEnum):
    LAUNCHED = "launched"
    """A plain program, started by Minga's launcher."""
    BOINC_API = "boinc_api"
    """A program that links BOINC's library."""
    BARE = "bare"
    """A plain program that minds BOINC's finish file itself, where the launcher does not run."""
    WRAPPED = "wrapped"
    """Started by BOINC's `wrapper`."""
    CONTAINED = "contained"
    """Started by BOINC's `docker_wrapper`."""


def oddest_arguments(kind: VersionKind, platform: str) -> Oddness:
    """That reach such a program exactly."""
    if kind in (VersionKind.WRAPPED, VersionKind.CONTAINED):
        return Oddness.PLAIN
    return Oddness.PORTABLE if platform.startswith("windows") else Oddness.UNIX_ONLY


def leading_words(kind: VersionKind, threads: int) -> str:
    """What goes before a job's arguments."""
    return f"--nthreads {threads} {PASS_THROUGH} " if kind is VersionKind.WRAPPED else ""


class VersionFile(Strict):
    open_name: OpenName
    sha256: Sha256
    signature: Signature
    is_executable: bool
    is_main: bool
    is_copied: bool = False
    is_generated: bool = False
    """Minga wrote it from the app's settings."""


class VersionOptions(Strict):
    """What a `version.xml` tells the client."""

    dont_throttle: bool = False
    needs_network: bool = False
    is_wrapper: bool = False
    file_prefix: OpenName | None = None


class VersionSpec(Strict):
    number: int = Field(ge=1, le=10**8)
    platform: Name
    plan_class: Name | Literal[""]
    kind: VersionKind
    api_version: str = Field(pattern=r"^([0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4})?$")
    min_libc: int = Field(0, ge=0, le=10_000)
    options: VersionOptions = VersionOptions()
    is_beta: bool = False
    files: list[VersionFile] = Field(min_length=1, max_length=1000)

    @model_validator(mode="after")
    def _has_one_main_program(self) -> Self:
        if sum(file.is_main and file.is_executable for file in self.files) != 1:
            raise ValueError("a version needs exactly one executable main program")
        return self

    @property
    def line(self) -> tuple[str, str]:
        return self.platform, self.plan_class

    @property
    def label(self) -> str:
        return version_label(self.number, self.platform, self.plan_class)


class ServerCode(Strict):
    """An archive of the app's `server` folder."""

    sha256: Sha256
    signature: Signature

    @staticmethod
    def signed_text(sha256: str) -> str:
        """Never an MD5, so no signature of a file for volunteers can pass for this one."""
        return f"server {sha256}"


class Publication(Strict):
    manifest: Manifest
    code: ServerCode | None = None
    stage: Stage = "live"
    """Of the versions that are new."""
    versions: list[VersionSpec] = Field(max_length=1000)
    """An app that is published already needs none."""
    notes: list[str] = Field([], exclude=True)

    @model_validator(mode="after")
    def _has_distinct_names(self) -> Self:
        for version in self.versions:
            names = [file.open_name for file in version.files]
            check_distinct(names + self.manifest.inputs + self.manifest.outputs)
        if any(self.manifest.server_code) and not self.code:
            raise ValueError("the settings name code for the server, and none is given")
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


@lru_cache(1000)
def read_manifest(stored: str) -> Manifest:
    return Manifest.model_validate_json(stored)
