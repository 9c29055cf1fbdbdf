"""Checks submitted jobs, and works out all about them that takes no database."""

from collections.abc import Iterable
from typing import Any, NamedTuple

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
from minga.protocol.command_line import Oddness, join_arguments, oddness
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
    places: list[Fields]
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

    def draft(self, lines: Iterable[bytes]) -> Drafts:
        drafts = Drafts([], [], [], [], [], [], {}, {})
        known: dict[object, int] = {}
        read = job_line().validator.validate_json
        for line in lines:
            self.count += 1
            job: Any = None
            try:
                self._add(job := read(line), drafts, known)
            except ValidationError as error:
                place = place_of(_as_far_as_readable(line), self.count)
                raise MingaError(f"{place}: {describe(error.errors())}") from None
            except (ValueError, MingaError) as error:
                kind = ForbiddenError if isinstance(error, ForbiddenError) else MingaError
                raise kind(f"{place_of(job, self.count)}: {error}") from None
        return drafts

    def _add(self, job: Fields, drafts: Drafts, known: dict[object, int]) -> None:
        if (name := job.get("name")) is not None:
            check_label(name)
        else:
            name = f"{self._batch}-{self._earlier + self.count}"
        line, odd = "", Oddness.PLAIN
        if arguments := job.get("args"):
            words = split_as_a_shell_would(arguments) if isinstance(arguments, str) else arguments
            if (odd := oddness(line := join_arguments(words))) > self._oddest:
                raise MingaError(f"{_TOO_ODD[self._oddest]}; put {line[:80]!r} in an input file")
        files = self._files(job.get("inputs", {}), drafts.remote)
        sticky = self._app.sticky and input_name(files[self._app.inputs.index(self._app.sticky[0])])
        own = {key: job[key] for key in SETTINGS.intersection(job)}
        if (number := known.get(key := (odd, sticky or None, (own and repr(own)) or None))) is None:
            demand = self._demand(own, odd, sticky or None)
            number = known[key] = drafts.demands.setdefault(demand, len(drafts.demands))
        drafts.names.append(name)
        drafts.command_lines.append(line)
        drafts.inputs.append(files)
        drafts.demand_numbers.append(number)
        drafts.credits.append(job.get("credit"))
        drafts.places.append(job)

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
            check_may_place(own)
        if (settings["size_class"] or 0) >= app.size_classes:
            raise MingaError("size_class must be below the app's size_classes")
        if own.get("credit") is not None and app.credit != "fixed":
            raise MingaError('to give its credit, set credit = "fixed" in app.toml')
        terms = {name: settings[name] for name in _TERMS}
        terms["keywords"] = tuple(sorted(set(terms["keywords"])))
        needs = Needs(*[settings[name] for name in Needs._fields])
        return needs, Terms(**terms, oddness=int(odd), sticky_file=sticky)


def _as_far_as_readable(line: bytes) -> object:
    try:
        return orjson.loads(line)
    except ValueError:
        return None
