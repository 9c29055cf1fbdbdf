"""Checks submitted jobs, and works out all about them that takes no database."""

from collections.abc import Sequence
from typing import NamedTuple

import orjson
from pydantic import ValidationError

from minga.apps.fields import check_label
from minga.apps.manifest import Manifest
from minga.errors import ForbiddenError, MingaError, describe, suggest
from minga.files.blobs import Blob
from minga.jobs.lanes import Needs, Terms
from minga.jobs.placement import check_may_place
from minga.jobs.spec import (
    SETTINGS,
    Fields,
    is_remote,
    job_line,
    place_of,
    remote_blob,
    split_as_a_shell_would,
)
from minga.protocol.command_line import Oddness, is_plain, join_arguments, oddness
from minga.protocol.names import input_name

_TERMS = SETTINGS.intersection(Terms._fields)
_TOO_ODD = {
    Oddness.PLAIN: "BOINC's wrappers, which this app uses, pass on only 900 letters, digits and "
    "_.,:=+/@- intact, and keep docker_wrapper's own options",
    Oddness.PORTABLE: "Windows, which this app is for, garbles quotes and letters beyond ASCII",
}

Demand = tuple[Needs, Terms]


class Drafts(NamedTuple):
    """Some jobs, as a column for each fact."""

    names: list[str]
    command_lines: list[str]
    inputs: list[tuple[str, ...]]
    demand_numbers: list[int]
    credits: list[float | None]
    lines: Sequence[bytes]
    demands: dict[Demand, int]
    remote: dict[str, Blob]


class Drafter:
    def __init__(
        self, app: Manifest, batch: str, earlier: int, oddest: Oddness, *, is_admin: bool
    ) -> None:
        self.count = 0
        self._app = app
        self._batch = batch
        self._earlier = earlier
        self._oddest = oddest
        self._is_admin = is_admin
        self._last_given: dict[str, str] = {}
        self._last_files: tuple[str, ...] = ()

    def draft(self, lines: Sequence[bytes]) -> Drafts:
        drafts = Drafts([], [], [], [], [], lines, {}, {})
        known: dict[object, int] = {}
        read, add = job_line().validator.validate_json, self._add
        for line in lines:
            self.count += 1
            try:
                add(read(line), drafts, known)
            except ValidationError as error:
                place = place_of_line(line, self.count)
                raise MingaError(f"{place}: {describe(error.errors())}") from None
            except (ValueError, MingaError) as error:
                kind = ForbiddenError if isinstance(error, ForbiddenError) else MingaError
                raise kind(f"{place_of_line(line, self.count)}: {error}") from None
        return drafts

    def _add(self, job: Fields, drafts: Drafts, known: dict[object, int]) -> None:
        if (name := job.get("name")) is not None:
            check_label(name)
        else:
            name = f"{self._batch}-{self._earlier + self.count}"
        line, odd = command_line_for(job.get("args") or self._app.args)
        if odd > self._oddest:
            raise MingaError(f"{_TOO_ODD[self._oddest]}; put {line[:80]!r} in an input file")
        if (given := job.get("inputs", {})) != self._last_given or not drafts.names:
            self._last_given, self._last_files = given, self._files(given, drafts.remote)
        files, app = self._last_files, self._app
        sticky = input_name(files[app.inputs.index(app.sticky[0])]) if app.sticky else None
        own = {} if SETTINGS.isdisjoint(job) else {k: job[k] for k in SETTINGS.intersection(job)}
        if (number := known.get(key := (odd, sticky, repr(own) if own else None))) is None:
            demand = self._demand(own, odd, sticky)
            number = known[key] = drafts.demands.setdefault(demand, len(drafts.demands))
        drafts.names.append(name)
        drafts.command_lines.append(line)
        drafts.inputs.append(files)
        drafts.demand_numbers.append(number)
        drafts.credits.append(job.get("credit"))

    def _files(self, given: dict[str, str], remote: dict[str, Blob]) -> tuple[str, ...]:
        inputs, files = self._app.inputs, []
        for name in inputs:
            if not (file := given.get(name)):
                raise MingaError(
                    f"no file is given for the input {name!r}; give one, or change `inputs` in "
                    "the app's app.toml"
                )
            if "/" in file and is_remote(file):
                if name.endswith("/"):
                    raise MingaError(f"the input {name!r} is a folder, which cannot be remote")
                blob = remote_blob(file)
                remote[file := blob.sha256] = blob
            files.append(file)
        for name in given.keys() - inputs if len(given) > len(inputs) else ():
            raise MingaError(f"the app has no input {name!r}; {suggest(name, inputs)}")
        return tuple(files)

    def _demand(self, own: Fields, odd: Oddness, sticky: str | None) -> Demand:
        app, settings = self._app, vars(self._app.job) | own
        if not self._is_admin:
            check_may_place(own, app.job.priority)
        if (settings["size_class"] or 0) >= app.size_classes:
            raise MingaError("size_class must be below the app's size_classes")
        if own.get("credit") is not None and app.credit != "fixed":
            raise MingaError('to give its credit, set credit = "fixed" in app.toml')
        terms = {name: settings[name] for name in _TERMS}
        terms["keywords"] = tuple(sorted(set(terms["keywords"])))
        terms |= {"copied": tuple(app.copied), "gzipped": tuple(app.gzipped)}
        needs = Needs(*[settings[name] for name in Needs._fields])
        return needs, Terms(**terms, oddness=int(odd), sticky_file=sticky)


def command_line_for(arguments: str | list[str]) -> tuple[str, Oddness]:
    if not arguments:
        return "", Oddness.PLAIN
    if is_plain(line := arguments if isinstance(arguments, str) else " ".join(arguments)) and (
        line is arguments or line.count(" ") + 1 == len(arguments)
    ):
        return line, Oddness.PLAIN
    words = split_as_a_shell_would(arguments) if isinstance(arguments, str) else arguments
    return (line := join_arguments(words)), oddness(line)


def place_of_line(line: bytes, number: int) -> str:
    try:
        return place_of(orjson.loads(line), number)
    except ValueError:
        return place_of(None, number)
