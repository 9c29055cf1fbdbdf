"""Runs an app twice on this machine, and asks its validator about the pair."""

import asyncio
import platform
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from minga.apps.folder import Contents, read_app
from minga.apps.manifest import (
    NO_VERSIONS,
    Manifest,
    Publication,
    VersionKind,
    VersionSpec,
    leading_words,
    oddest_arguments,
)
from minga.apps.signing import SigningKey
from minga.errors import MingaError, suggest
from minga.files.blobs import blob_of
from minga.hooks.process import HookError, HookProcess
from minga.jobs.spec import split_as_a_shell_would
from minga.launcher.launch import pack, wire_name
from minga.protocol.command_line import join_arguments, oddness
from minga.simulation.slot import Run, place_file, run_in_slot
from minga.units import show_size

RUNS = 2
_FLOPS_OF_A_CORE = 4e9


@dataclass
class TrialRun:
    exit_status: int
    elapsed_time: float
    cpu_time: float
    peak_memory: int
    peak_disk: int
    outputs: dict[str, int]
    """Their sizes."""
    stderr: str


@dataclass
class Trial:
    version: str
    runs: list[TrialRun]
    problem: str | None
    """Why a project would not accept the pair."""
    notes: list[str]


def try_app(
    folder: Path,
    inputs: Sequence[str],
    arguments: Sequence[str],
    label: str | None = None,
    keep: Path | None = None,
) -> Trial:
    """Each input is a path, in the order of app.toml, or NAME=PATH."""
    publication, contents = read_app(folder, SigningKey.generate())
    if not publication.versions:
        raise MingaError(NO_VERSIONS)
    app, version = publication.manifest, _version_for_this_machine(publication, label)
    sources = _by_name(inputs, app.inputs)
    arguments = arguments or split_as_a_shell_would(app.args)
    _check_arguments(arguments, version)
    trial, facts = Trial(version.label, [], None, []), []
    with TemporaryDirectory(prefix="minga-try-") as scratch:
        given = {name: _as_a_file(name, path, Path(scratch)) for name, path in sources.items()}
        for number in range(1, RUNS + 1):
            slot = Path(scratch, f"run{number}")
            run = _run(slot, version, contents, given, arguments)
            outputs = {n: path for n in app.outputs if (path := slot / wire_name(n)).is_file()}
            trial.runs.append(_shown(run, outputs))
            if keep:
                shutil.copytree(slot, keep / slot.name, symlinks=True, dirs_exist_ok=True)
            if problem := _problem_with(run, outputs, app):
                trial.problem = f"run {number}: {problem}"
                return trial
            facts.append(_facts(number, trial.runs[-1], arguments, given, outputs))
        code = contents[publication.code.sha256] if publication.code else None
        trial.problem = asyncio.run(_verdict(app, code, facts, Path(scratch)))
    trial.notes = _advice(trial.runs, app)
    return trial


def _version_for_this_machine(publication: Publication, label: str | None) -> VersionSpec:
    cpu = platform.machine()
    system = "apple-darwin" if sys.platform == "darwin" else "linux-gnu"
    own = {
        version.label: version
        for version in publication.versions
        if version.platform.startswith(cpu) and version.platform.endswith(system)
    }
    if label and label not in own:
        raise MingaError(f"there is no version {label!r} for this machine; {suggest(label, own)}")
    if not own:
        raise MingaError(f"no version is for this machine, which is {cpu} {system}; add one")
    chosen = own[label] if label else max(own.values(), key=lambda v: (v.number, not v.plan_class))
    if chosen.kind is VersionKind.CONTAINED:
        raise MingaError("docker_wrapper needs a real client; try the container with docker run")
    return chosen


def _by_name(given: Sequence[str], inputs: Sequence[str]) -> dict[str, Path]:
    names = {name.rstrip("/"): name for name in inputs}
    named, unnamed = {}, []
    for word in given:
        name, has_sign, path = word.partition("=")
        if has_sign and name.rstrip("/") in names:
            named[names[name.rstrip("/")]] = Path(path)
        else:
            unnamed.append(Path(word))
    if len(rest := [name for name in inputs if name not in named]) != len(unnamed):
        raise MingaError(
            f"give one path for each of the app's inputs ({', '.join(inputs) or 'it has none'}), "
            "and any arguments with --args"
        )
    return named | dict(zip(rest, unnamed, strict=True))


def _check_arguments(arguments: Sequence[str], version: VersionSpec) -> None:
    try:
        line = join_arguments(arguments)
    except ValueError as error:
        raise MingaError(str(error)) from None
    if oddness(line) > oddest_arguments(version.kind, version.platform):
        raise MingaError(f"BOINC's wrapper would garble {line[:80]!r}; put it in an input file")


def _as_a_file(name: str, path: Path, scratch: Path) -> Path:
    is_folder = name.endswith("/")
    if not (path.is_dir() if is_folder else path.is_file()):
        raise MingaError(f"the input {str(path)!r} is not a {'folder' if is_folder else 'file'}")
    if is_folder:
        pack(path, path := place_file(scratch / "inputs", wire_name(name)))
    return path.absolute()


def _run(
    slot: Path,
    version: VersionSpec,
    contents: Contents,
    inputs: Mapping[str, Path],
    arguments: Sequence[str],
) -> Run:
    for file in version.files:
        path = place_file(slot, file.open_name, is_executable=file.is_executable)
        if isinstance(content := contents[file.sha256], bytes):
            path.write_bytes(content)
        else:
            shutil.copyfile(content, path)
    for name, source in inputs.items():
        shutil.copyfile(source, place_file(slot, wire_name(name)))
    main = next(file.open_name for file in version.files if file.is_main)
    trailing = ["--nthreads", "1"] if version.kind is VersionKind.LAUNCHED else []
    return run_in_slot(slot, main, [*leading_words(version.kind, 1).split(), *arguments, *trailing])


def _shown(run: Run, outputs: Mapping[str, Path]) -> TrialRun:
    return TrialRun(
        *(run.exit_status, run.elapsed_time, run.cpu_time, run.peak_memory, run.peak_disk),
        outputs={name: path.stat().st_size for name, path in outputs.items()},
        stderr=run.stderr.decode(errors="backslashreplace"),
    )


def _problem_with(run: Run, outputs: Mapping[str, Path], app: Manifest) -> str | None:
    if run.exit_status:
        return f"the program exited with status {run.exit_status}"
    if not run.has_finished:
        return "the program was stopped before it finished"
    for name in app.outputs:
        if name not in outputs and name not in app.optional_outputs:
            return f'the program did not write {name!r}; if it prints that, set stdout = "{name}"'
    if run.peak_disk > app.job.disk:
        return f"it used {show_size(run.peak_disk)} of disk; raise `disk` under [job]"
    return app.validator.objection_to(run.stderr.decode(errors="replace"))


def _facts(
    number: int,
    run: TrialRun,
    arguments: Sequence[str],
    inputs: Mapping[str, Path],
    outputs: Mapping[str, Path],
) -> dict[str, Any]:
    def described(files: Mapping[str, Path]) -> dict[str, object]:
        return {
            name: (place, (blob := blob_of(path)).sha256, blob.size, str(path), None)
            for place, (name, path) in enumerate(files.items())
        }

    return {
        "name": "trial",
        "batch": "trial",
        "state": "open",
        "failure": None,
        "args": list(arguments),
        "task": f"trial_{number}",
        "stderr": run.stderr,
        "elapsed_time": run.elapsed_time,
        "cpu_time": run.cpu_time,
        "ids": {"wu_id": 1, "batch_id": 1, "result_id": number},
        "inputs": described(inputs),
        "outputs": described(outputs),
    }


async def _verdict(
    app: Manifest, code: Path | bytes | None, facts: list[dict[str, Any]], scratch: Path
) -> str | None:
    hook, settings = HookProcess(scratch / "hook", Path.cwd(), None), app.validator.model_dump()
    seconds = app.validator.seconds_allowed
    try:
        if code:
            hook.install(code)
        for number, each in enumerate(facts, 1):
            finding, remark = await hook.call("check", settings, [each], seconds)
            if finding == "bad":
                return f"run {number}: the validator rejects it ({remark or 'it gave no reason'})"
        if app.quorum == 1 or (await hook.call("compare", settings, facts, seconds)).value:
            return None
    except HookError as fault:
        return f"the validator failed: {fault}"
    finally:
        await hook.aclose()
    one, other = (each["outputs"] for each in facts)
    differing = [n for n in app.outputs if one.get(n, "--")[1] != other.get(n, "--")[1]]
    return (
        f"the {app.validator.kind} validator finds that the runs disagree (outputs that differ: "
        f"{', '.join(differing) or 'none'}); fix any random seed, leave out times and paths, or "
        "choose another validator"
    )


def _advice(runs: Sequence[TrialRun], app: Manifest) -> list[str]:
    notes, memory = [], max(run.peak_memory for run in runs)
    if memory > app.job.memory:
        notes.append(
            f'it needs more memory than it declares; set memory = "{show_size(1.3 * memory)}"'
        )
    flops = max(1, *(run.cpu_time for run in runs)) * _FLOPS_OF_A_CORE
    if not 0.1 < flops / app.job.flops < 10:
        figure = f"{flops:.0e}".replace("e+0", "e").replace("e+", "e")
        notes.append(f"if this input is typical, set flops = {figure}")
    return [f"{note} under [job]" for note in notes]
