"""The validators that read files. Each checks one result by itself, and compares two."""

from typing import Any

from minga.hooks import gzipped, numeric
from minga.hooks.own_code import FaultError, expand, function, run_script, tokens_for
from minga.hooks.result import File, Result

Settings = dict[str, Any]


def _compared(settings: Settings, result: Result) -> dict[str, File]:
    files = result.output_files
    return {name: file for name, file in files.items() if name not in settings["ignore"]}


def _unpacked(settings: Settings, file: File) -> bytes:
    return gzipped.unpacked_digest(file, settings["max_unpacked"] or gzipped.DEFAULT_MAX_UNPACKED)


def _truth(name: str, answer: object) -> bool:
    # A forgotten `return` must not pass for a verdict. NumPy has a `bool` of its own.
    if type(answer).__name__ not in ("bool", "bool_"):
        raise FaultError(f"{name} returned {answer!r:.100}, not True or False")
    return bool(answer)


def check(settings: Settings, result: Result) -> str:
    """The name of a finding. Whatever is printed becomes the reason."""
    kind, code = settings["kind"], settings["check"]
    if kind == "gzip":
        for name, file in _compared(settings, result).items():
            try:
                _unpacked(settings, file)
            except gzipped.UnsoundError as error:
                print(f"{name!r} {error}")
                return "bad"
    if not code:
        return "good"
    if kind == "script":
        return "bad" if run_script(expand(code, "files", tokens_for(result))) else "good"
    answer = function(code)(result)
    if isinstance(answer, str) and answer in ("suspicious", "outlier"):
        return answer
    return "good" if _truth(code, answer) else "bad"


def compare(settings: Settings, one: Result, other: Result) -> bool:
    code = settings["compare"]
    if settings["kind"] == "script":
        tokens = tokens_for(one) | tokens_for(other, "2")
        return not (code and run_script(expand(code, "files files2", tokens)))
    if code:
        return _truth(code, function(code)(one, other))
    ours, theirs = _compared(settings, one), _compared(settings, other)
    return ours.keys() == theirs.keys() and all(
        _are_alike(settings, file, theirs[name]) for name, file in ours.items()
    )


def _are_alike(settings: Settings, one: File, other: File) -> bool:
    if one.sha256 == other.sha256:
        return True
    if settings["kind"] == "gzip":
        try:
            return _unpacked(settings, one) == _unpacked(settings, other)
        except gzipped.UnsoundError:
            return False
    if settings["kind"] != "numeric":
        return False
    relative, absolute = settings["relative"], settings["absolute"]
    if relative is None and absolute is None:
        relative = numeric.DEFAULT_RELATIVE
    with one.open() as ours, other.open() as theirs:
        return numeric.are_alike(ours, theirs, relative or 0.0, absolute or 0.0)
