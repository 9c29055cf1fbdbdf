"""The `[validator]`, `[delivery]` and `[generator]` tables of an `app.toml`."""

import re
import shlex
from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, model_validator

from minga.apps.fields import Duration, Label, Size, Strict
from minga.errors import suggest
from minga.units import MINUTE

CHECK_TOKENS = ("files", "result_id", "runtime")
COMPARE_TOKENS = (*CHECK_TOKENS, "files2", "result_id2", "runtime2")
DELIVERY_TOKENS = (*CHECK_TOKENS, "files2", "wu_id", "wu_name", "batch_id")

_KINDS_OF_KEYS = {
    "relative": ("numeric",),
    "absolute": ("numeric",),
    "max_unpacked": ("gzip",),
    "check": ("python", "script"),
    "compare": ("python", "script"),
}


def _function(name: str) -> str:
    if not re.fullmatch(r"[^:]+\.py:\w+", name):
        raise ValueError(f'{name!r} must name a file in server/ and a function, as in "my.py:run"')
    return name


def _check_script(line: str, tokens: Collection[str]) -> None:
    _, *words = shlex.split(line)
    for word in words:
        if word not in tokens and not word.startswith("-"):
            raise ValueError(f"the script cannot be given {word!r}; {suggest(word, tokens)}")


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


Code = Annotated[str, Field(max_length=500, pattern=r"^[^\s\x00][^\x00]*$")]
Function = Annotated[Code, AfterValidator(_function)]
Phrase = Annotated[str, Field(max_length=500, pattern=r"^[^\x00]+$")]
Phrases = Annotated[list[Phrase], BeforeValidator(_as_list), Field(max_length=50)]


class Validator(Strict):
    kind: Literal["bitwise", "gzip", "numeric", "substring", "trivial", "python", "script"] = (
        "bitwise"
    )
    ignore: Phrases = Field([])
    stderr_has: Phrases = Field([])
    stderr_lacks: Phrases = Field([])
    relative: float | None = Field(None, ge=0, lt=1)
    absolute: float | None = Field(None, ge=0)
    max_unpacked: Size | None = None
    check: Code | None = None
    compare: Code | None = None
    time_limit: Duration | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_word(cls, value: object) -> object:
        return {"kind": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        for key, kinds in _KINDS_OF_KEYS.items():
            if getattr(self, key) is not None and self.kind not in kinds:
                wanted = " or ".join(f'"{kind}"' for kind in kinds)
                raise ValueError(f"{key} means nothing to {self.kind}; set kind = {wanted}")
        if self.kind == "substring" and not self.reads_stderr:
            raise ValueError("write a [validator] table with kind, and stderr_has or stderr_lacks")
        if self.is_custom and not (self.check or self.compare):
            raise ValueError("write a [validator] table with kind, and check or compare")
        for code, tokens in ((self.check, CHECK_TOKENS), (self.compare, COMPARE_TOKENS)):
            if code and self.kind == "script":
                _check_script(code, tokens)
            elif code:
                _function(code)
        return self

    @property
    def is_custom(self) -> bool:
        return self.kind in ("python", "script")

    @property
    def reads_files(self) -> bool:
        return self.is_custom or self.kind in ("gzip", "numeric")

    @property
    def reads_stderr(self) -> bool:
        return bool(self.stderr_has or self.stderr_lacks)

    @property
    def seconds_allowed(self) -> float:
        return self.time_limit or (MINUTE if self.is_custom else 30 * MINUTE)

    def objection_to(self, stderr: str) -> str | None:
        for phrase in self.stderr_has:
            if phrase not in stderr:
                return f"its stderr lacks {phrase!r}"
        return next((f"its stderr holds {p!r}" for p in self.stderr_lacks if p in stderr), None)


class Delivery(Strict):
    function: Function | None = None
    script: Code | None = None
    webhook: HttpUrl | None = None
    time_limit: Duration = MINUTE

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if sum(map(bool, (self.function, self.script, self.webhook))) != 1:
            raise ValueError("give exactly one of function, script and webhook")
        if self.script:
            _check_script(self.script, DELIVERY_TOKENS)
        return self


class Generator(Strict):
    function: Function
    cushion: int = Field(1000, ge=1, le=1_000_000)
    batch: Label | None = None
    time_limit: Duration = MINUTE
