"""Does what BOINC's `create_work` and `stage_file` do, through the API."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import batched
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from minga.apps.manifest import Manifest
from minga.apps.templates import Settings, read_template
from minga.boinc import descriptions
from minga.boinc.create_work import Flags, description, read_line
from minga.boinc.descriptions import Description
from minga.errors import MingaError
from minga.jobs.spec import LINE
from minga.jobs.views import Submitted
from minga.protocol.hand_written import Notes
from minga.sdk.submission import submit
from minga.sdk.transport import Transport, app_path, patiently
from minga.sdk.uploads import Uploader

_NAMES_IN_A_CALL = 10_000
_MAX_TEMPLATE_PAIRS = 200

Warn = Callable[[str], None]
_Templates = tuple[str | None, str | None]


def stage_files(api: Transport, paths: Iterable[Path]) -> None:
    uploader = Uploader(api)
    for some in batched(paths, _NAMES_IN_A_CALL, strict=False):
        digests: dict[str, str] = {}
        for path in some:
            if digests.setdefault(path.name, digest := uploader.add("", path)) != digest:
                raise MingaError(f"two different files are named {path.name!r}; rename one")
        uploader.flush()
        patiently(partial(api.call, "PUT", "staged", json=digests))


class WorkCreator:
    def __init__(self, api: Transport, flags: Flags, warn: Warn) -> None:
        self._api, self._flags, self._warn = api, flags, warn
        self._app = Manifest.model_validate(api.call("GET", app_path(flags.given["appname"])))
        self._shared = flags.settings()
        if team := flags.number("target_team") or flags.number("broadcast_team"):
            self._shared["team"] = api.call("GET", f"teams/{team:.0f}/name")

    def create_one(self) -> Submitted:
        flags = self._flags
        job = Description(flags.given.get("wu_name", ""), flags.given.get("command_line", ""))
        job.files = flags.files
        return self._submit(self._templates_of(Flags()), [(0, job)])

    def create_many(self, lines: Iterable[str]) -> Iterator[Submitted]:
        """One submission for each pair of templates that the lines use."""
        with ExitStack() as stack:
            spools: dict[_Templates, IO[str]] = {}
            for number, line in enumerate(lines, 1):
                with self._at_line(number):
                    named = read_line(line) if "_template" in line else Flags()
                    if (templates := self._templates_of(named)) not in spools and line.strip():
                        if len(spools) == _MAX_TEMPLATE_PAIRS:
                            raise MingaError(
                                f"use at most {_MAX_TEMPLATE_PAIRS} pairs of templates"
                            )
                        spools[templates] = stack.enter_context(TemporaryFile("w+"))
                    if line.strip():
                        spools[templates].write(f"{number} {line.strip()}\n")
            for templates, spool in spools.items():
                spool.seek(0)
                yield self._submit(templates, self._described(spool))

    @contextmanager
    def _at_line(self, number: int) -> Iterator[None]:
        try:
            yield
        except MingaError as error:
            if not number:
                raise
            if "continue_on_error" not in self._flags.given:
                raise MingaError(f"line {number}: {error}") from None
            self._warn(f"line {number} is left out: {error}")

    def _described(self, spool: IO[str]) -> Iterator[tuple[int, Description]]:
        for line in spool:
            number, _, rest = line.partition(" ")
            with self._at_line(int(number)):
                yield int(number), description(self._flags, read_line(rest), int(number) - 1)

    def _templates_of(self, line: Flags) -> _Templates:
        given = self._flags.given | line.given
        return given.get("wu_template"), given.get("result_template")

    def _template(self, named: str | None, ending: str, notes: Notes) -> Settings:
        """Without a file, the app's own settings hold."""
        path = Path(
            self._flags.given.get("config_dir", ""), named or f"templates/{self._app.name}_{ending}"
        )
        return (
            read_template(path, notes, is_input=ending == "in") if named or path.is_file() else {}
        )

    def _submit(self, templates: _Templates, jobs: Iterable[tuple[int, Description]]) -> Submitted:
        app, flags, notes = self._app, self._flags, Notes()
        inputs = self._template(templates[0], "in", notes)
        outputs = self._template(templates[1], "out", notes)
        for name in set(outputs.get("validator", {}).get("ignore", ())) - {*app.validator.ignore}:
            notes.append(f"{name} is compared all the same; add it to the app's validator.ignore")
        for note in notes:
            self._warn(note)
        layout = descriptions.layout_from(app, inputs, outputs)
        quorum = int(inputs.get("quorum") or flags.number("min_quorum") or app.quorum)
        # Under adaptive replication, BOINC's jobs start with a quorum of 1.
        if quorum == app.quorum or (quorum == 1 and app.adaptive_replication):
            layout.pop("quorum", None)
        else:
            layout["quorum"] = quorum
        own = app.with_layout(layout)
        ending = descriptions.shape_ending(
            app, own.inputs, own.outputs, own.optional_outputs, own.quorum
        )
        batch = self._batch_name() + ending
        made = (
            job
            for some in batched(jobs, _NAMES_IN_A_CALL // max(1, len(own.inputs)), strict=False)
            for job in self._jobs(some, own, inputs.get("job", {}))
        )
        named = None if flags.is_broadcast else batch
        return submit(
            self._api,
            app.name,
            own.inputs,
            made,
            named,
            broadcast=flags.is_broadcast,
            layout=layout,
        )

    def _batch_name(self) -> str:
        app, number = self._app.name, int(self._flags.number("batch") or 0)
        if not 0 < number < 2**31:
            return f"{app}-{number or f'{datetime.now(UTC):%F}'}"
        listed = self._api.call("GET", "batches", params={"after": number - 1, "limit": 1})
        for found in (each for each in listed if each["is_numbered"] and not each["is_retired"]):
            # One that is named after its number may have an ending, which is added anew.
            is_named = not re.fullmatch(rf"{re.escape(app)}-{number}-[0-9a-f]{{8}}", found["name"])
            if (found["id"], found["app"]) == (number, app) and is_named:
                return str(found["name"])
        return f"{app}-{number}"

    def _jobs(
        self, some: Sequence[tuple[int, Description]], app: Manifest, of_template: Settings
    ) -> Iterator[dict[str, Any]]:
        sources = {}
        for number, job in some:
            with self._at_line(number):
                sources[number] = descriptions.sources_of(job, app)
        names, kept = map(list, descriptions.staged_names(sources.values(), app))
        body, query = {"names": names, "kept": kept}, {"app": app.name}
        digests = self._api.call("POST", "staged/digests", params=query, json=body) if names else {}
        for number, job in (each for each in some if each[0] in sources):
            # As in BOINC, a template's values stand above the flags.
            job.settings = self._shared | job.settings | of_template
            with self._at_line(number):
                yield descriptions.as_job(job, sources[number], app, digests) | {
                    LINE: number or None
                }
