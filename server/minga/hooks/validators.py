"""The validators that read files. Each checks one result by itself, and compares two."""

from functools import lru_cache
from typing import Any
from zipfile import BadZipFile

from minga.hooks import gzipped, numeric
from minga.hooks.own_code import FaultError, expand, function, run_script, tokens_for
from minga.hooks.result import File, Result

Settings = dict[str, Any]

_members = lru_cache(16)(File.members)


def _compared(settings: Settings, result: Result) -> dict[str, File]:
    files: dict[str, File] = {}
    for name, file in result.output_files.items():
        if name in settings["ignore"]:
            continue
        if name.endswith("/"):
            files |= {name + inner: member for inner, member in _members(file).items()}
        else:
            files[name] = file
    return files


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
    try:
        files = _compared(settings, result)
    except BadZipFile as error:
        print(f"a folder among its outputs is damaged: {error}")
        return "bad"
    if kind == "gzip":
        for name, file in files.items():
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
    if {*one.outputs, *settings["ignore"]} != {*other.outputs, *settings["ignore"]}:
        return False
    if settings["kind"] == "script":
        tokens = tokens_for(one) | tokens_for(other, "2")
        return not (code and run_script(expand(code, "files files2", tokens)))
    if settings["kind"] in ("trivial", "substring"):
        return True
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
    with one.open() as ours, other.open() as theirs:
        return numeric.are_alike(ours, theirs, settings["relative"], settings["absolute"])
