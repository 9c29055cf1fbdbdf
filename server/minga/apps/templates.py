"""Reads BOINC's input and output templates as the settings of an `app.toml`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from minga.apps.hook_settings import Phrases
from minga.protocol.hand_written import Notes, Section, read_section
from minga.units import DAY

Settings = dict[str, Any]

BOINC_DEFAULTS = {"flops": 3.6e12, "memory": 5e8, "disk": 1e9, "deadline": 7 * DAY}
JOB_PARAMETERS = {
    "rsc_fpops_est": "flops",
    "rsc_memory_bound": "memory",
    "rsc_disk_bound": "disk",
    "delay_bound": "deadline",
    "credit": "credit",
    "priority": "priority",
    "size_class": "size_class",
    "app_version_num": "version",
    "target_host": "host",
    "target_user": "volunteer",
}
DECIDED_BY_MINGA = (
    *("rsc_fpops_bound", "rsc_bandwidth_bound", "target_nresults"),
    *("max_error_results", "max_total_results", "max_success_results"),
)
GIVEN_NAME = "{}"
"""In a fixed input's address, it stands for the file name that each job gives."""

_WORKUNIT = (*JOB_PARAMETERS, *DECIDED_BY_MINGA, "min_quorum", "command_line", "file_ref", "batch")
_INPUT = (
    *("number", "physical_name", "url", "md5_cksum", "nbytes", "gzip", "gzipped_nbytes"),
    *("sticky", "sticky_lifetime", "no_delete"),
)
_OUTPUT = (
    *("name", "max_nbytes", "url", "generated_locally", "upload_when_present", "gzip_when_done"),
    "no_delete",
)
_REFERENCE = ("file_number", "file_name", "open_name", "copy_file", "optional", "no_validate")
_ABSURD_BOUND = 10_000


def job_settings(parameters: Mapping[str, float | None]) -> Settings:
    """From BOINC's parameters, in which 0 mostly stands for none."""
    settings: Settings = {}
    for tag, key in JOB_PARAMETERS.items():
        if (value := parameters.get(tag)) or (value == 0 and key == "size_class"):
            settings[key] = value if key in (*BOINC_DEFAULTS, "credit") else int(value)
    if settings.get("size_class", 0) < 0:
        del settings["size_class"]
    if "priority" in settings:
        settings["priority"] = max(-1000, min(settings["priority"], 1000))
    return settings


def _named(files: Mapping[str, Section], *tags: str) -> list[str]:
    return [name for name, file in files.items() if any(map(file.flag, tags))]


def input_settings(template: Section) -> Settings:
    template.name_strangers(("file_info", "workunit"))
    if not (workunit := template.one("workunit")):
        raise template.error("an input template needs a <workunit>")
    workunit.name_strangers(_WORKUNIT)
    infos, references = list(template.each("file_info")), list(workunit.each("file_ref"))
    if len(infos) != len(references):
        raise workunit.error(
            f"{len(infos)} <file_info> do not pair with {len(references)} <file_ref>"
        )
    names = [_input_name(*each) for each in zip(infos, references, range(len(infos)), strict=True)]
    files = dict(zip(names, infos, strict=True))
    fixed = {name: source for name, info in files.items() if (source := _fixed_source(info))}
    _name_odd_bounds(workunit)
    quorum = workunit.number("min_quorum")
    return {
        "inputs": names,
        "copied": _named(dict(zip(names, references, strict=True)), "copy_file"),
        "sticky": _named(files, "sticky"),
        "kept": [n for n in names if n in fixed or n in _named(files, "sticky", "no_delete")],
        "fixed_inputs": fixed,
        "args": " ".join(workunit.text("command_line").splitlines()),
        "job": job_settings({tag: workunit.number(tag) for tag in JOB_PARAMETERS}),
    } | ({"quorum": int(quorum)} if quorum else {})


def _input_name(info: Section, reference: Section, position: int) -> str:
    info.name_strangers(_INPUT)
    reference.name_strangers(_REFERENCE)
    if {info.number("number"), reference.number("file_number")} - {None, position}:
        reference.note(f"files pair by position, so this is file {position}, whatever its number")
    if not (name := reference.text("open_name") or info.text("physical_name")):
        raise reference.error("give this file an <open_name>, which is the same for every job")
    return name


def _fixed_source(info: Section) -> str:
    name = info.text("physical_name")
    if not (url := next(info.each("url"), None)):
        return name
    digest, size = info.text("md5_cksum"), info.number("nbytes") or 0
    return f"{url.value}{name or GIVEN_NAME}#md5={digest}&size={size:.0f}"


def _name_odd_bounds(workunit: Section) -> None:
    estimate, bound = workunit.number("rsc_fpops_est"), workunit.number("rsc_fpops_bound")
    if estimate and bound and not 1 <= bound / estimate < _ABSURD_BOUND:
        workunit.note(
            f"<rsc_fpops_bound> is {bound / estimate:,.7g} times the estimate; Minga sets that "
            "limit from the deadline"
        )


def output_settings(template: Section) -> Settings:
    template.name_strangers(("file_info", "result"))
    if not (result := template.one("result")):
        raise template.error("an output template needs a <result>")
    result.name_strangers(("file_ref", "report_immediately"))
    by_file = {reference.text("file_name"): reference for reference in result.each("file_ref")}
    names, infos, references = [], {}, {}
    for info in template.each("file_info"):
        info.name_strangers(_OUTPUT)
        if not (reference := by_file.pop(info.text("name"), None)):
            raise info.error(f"no <file_ref> names {info.text('name')}")
        reference.name_strangers(_REFERENCE)
        names.append(name := reference.text("open_name"))
        infos[name], references[name] = info, reference
    for file, reference in by_file.items():
        raise reference.error(f"no <file_info> names {file}")
    if not names:
        result.note("there are no output files, so only exit status and stderr can be checked")
    ignored = _named(references, "no_validate")
    if names and ignored == names:
        result.note("every output has <no_validate/>, so results are not compared")
    return {
        "outputs": names,
        "optional_outputs": _named(references, "optional"),
        "copied": _named(references, "copy_file"),
        "gzipped": _named(infos, "gzip_when_done"),
        "validator": {"ignore": ignored},
    }


def read_template(path: Path, notes: Notes, *, is_input: bool) -> Settings:
    root = "input_template" if is_input else "output_template"
    template = read_section(path.read_bytes(), str(path), root, notes)
    return input_settings(template) if is_input else output_settings(template)


def combined(inputs: Settings, outputs: Settings) -> Settings:
    return inputs | outputs | {"copied": inputs.get("copied", []) + outputs.get("copied", [])}


def settings_from_templates(name: str, folders: list[Path], notes: Notes) -> Settings:
    """From `<name>_in` and `<name>_out`, in the first of the folders that has each."""

    def read(ending: str) -> Settings:
        for path in filter(Path.is_file, (folder / f"{name}_{ending}" for folder in folders)):
            return read_template(path, notes, is_input=ending == "in")
        return {}

    inputs, outputs = read("in"), read("out")
    if inputs:
        inputs["job"] = BOINC_DEFAULTS | inputs["job"]
    return combined(inputs, outputs) if inputs or outputs else {}


class _ValidatorShape(BaseModel, extra="allow"):
    ignore: Phrases = []


class _Shapes(BaseModel):
    """Of the settings that `under` looks into, before a manifest has checked them."""

    job: Settings = {}
    validator: _ValidatorShape
    outputs: list[str] = []
    gzipped: list[str] = []


def under(own: Settings, templates: Settings) -> Settings:
    """The templates' settings, under an app's own, with what follows from them."""
    chosen = own.get("validator", {})
    given = _Shapes.model_validate(
        own | {"validator": {"kind": chosen} if isinstance(chosen, str) else chosen}
    )
    settings = templates | own | {"job": templates.get("job", {}) | given.job}
    if "credit" in templates.get("job", {}) and settings.setdefault("credit", "fixed") != "fixed":
        del settings["job"]["credit"]
    validator = templates.get("validator", {}) | given.validator.model_dump(exclude_unset=True)
    outputs = settings.get("outputs", [])
    compared = set(outputs) - set(validator.get("ignore", []))
    if outputs and validator.get("kind", "bitwise") == "bitwise":
        # Each system writes a gzip header of its own.
        is_packed = compared <= set(settings.get("gzipped", []))
        validator["kind"] = "trivial" if not compared else "gzip" if is_packed else "bitwise"
    return settings | {"validator": validator}
