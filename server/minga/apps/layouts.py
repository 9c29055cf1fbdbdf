"""Decides how a version's program is started, and writes the files that this takes."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from xml.sax.saxutils import escape

from minga.apps import platforms
from minga.apps.manifest import Manifest, VersionKind, VersionOptions
from minga.apps.program_files import FINISH_FILE, inspect_program, is_executable
from minga.errors import MingaError
from minga.launcher import launch
from minga.protocol.command_line import PASS_THROUGH

_WRAPPER = re.compile(r"(docker_)?wrapper([_.-].*)?")
_SAFE_IN_A_SHELL = re.compile(r"[\w.,:=+/@-]*", re.ASCII)


@dataclass
class Layout:
    kind: VersionKind
    api_version: str
    files: dict[str, Path | bytes]
    programs: list[str]
    """The one that the client starts comes first."""
    linked: Collection[str] = ()
    """Files that the client must not copy into the slot."""
    min_libc: int = 0
    copied: Collection[str] | None = None
    """If it is given, the client copies these and no others."""
    options: VersionOptions = field(default_factory=VersionOptions)
    is_beta: bool = False

    def is_copied(self, name: str) -> bool:
        if self.copied is not None:
            return name in self.copied
        return name != self.programs[0] and name not in self.linked


def lay_out(folder: Path, paths: dict[str, Path], app: Manifest) -> Layout:
    platform = folder.name.partition("__")[0]
    for name in filter(_WRAPPER.fullmatch, paths):
        if (wrapper := inspect_program(paths[name], platform)).api_version:
            _check_no_folders(folder, app)
            kind = VersionKind.CONTAINED if name.startswith("docker") else VersionKind.WRAPPED
            layout = Layout(kind, wrapper.api_version, {**paths}, [name], (), wrapper.min_libc)
            if kind is VersionKind.CONTAINED:
                _contain(layout, folder, app)
            elif PASS_THROUGH not in wrapper.words:
                raise MingaError(
                    f"{paths[name]} is too old to pass arguments on; use a wrapper that has the "
                    f"option {PASS_THROUGH}"
                )
            elif "job.xml" in paths:
                layout.linked = paths.keys()
            else:
                _wrap(layout, folder, {n: path for n, path in paths.items() if n != name}, app)
            return layout

    name = _main_program(folder, paths, app.main)
    program = inspect_program(paths[name], platform)
    layout = Layout(
        VersionKind.LAUNCHED, launch.API_VERSION, {**paths}, [name], (), program.min_libc
    )
    if not program.api_version and platforms.runs_launcher(platform):
        layout.files |= {
            launch.RECIPE_FILE: _recipe(name, app),
            launch.OWN_NAME: Path(launch.__file__),
        }
        layout.programs.insert(0, launch.OWN_NAME)
        return layout
    if not program.api_version and FINISH_FILE not in program.words:
        raise MingaError(
            f"{paths[name]} shows no sign of BOINC's library, and hosts of {platform} have no "
            "Python for Minga's launcher; put BOINC's wrapper for that platform beside it, or a "
            "version.xml to send it as it is"
        )
    _check_no_folders(folder, app)
    if app.stdin or app.stdout or app.env:
        raise MingaError(
            f"{paths[name]} is started directly, so it cannot have stdin, stdout or env"
        )
    layout.api_version = program.api_version
    layout.kind = VersionKind.BOINC_API if program.api_version else VersionKind.BARE
    layout.linked = paths.keys() if program.api_version else ()
    return layout


def _main_program(folder: Path, paths: dict[str, Path], named: str | None) -> str:
    if not paths:
        raise MingaError(f"{folder} holds no program; put one in it")
    candidates = [name for name in paths if name in (named, f"{named}.exe")]
    if not candidates and (len(paths) == 1 or not named):
        candidates = [
            name for name, path in paths.items() if len(paths) == 1 or is_executable(path)
        ]
    if len(candidates) != 1:
        raise MingaError(
            f"cannot tell which file in {folder} is the program; set main in app.toml to "
            f"one of {', '.join(list(paths)[:10])}"
        )
    return candidates[0]


def _folders(names: list[str]) -> list[str]:
    return [name for name in names if name.endswith("/")]


def _check_no_folders(folder: Path, app: Manifest) -> None:
    for name in _folders(app.inputs + app.outputs):
        raise MingaError(
            f"{name} is a folder, which takes Minga's launcher, and {folder} does not use that; "
            "have the program read or write an archive instead"
        )


def _recipe(program: str, app: Manifest) -> bytes:
    """Only what differs from the usual, so that other changes to app.toml need no new version."""
    parents = {str(PurePosixPath(name).parent) for name in app.outputs} - {"."}
    recipe = {
        "program": program,
        "stdin": app.stdin,
        "stdout": app.stdout,
        "env": app.env,
        "checkpoint": app.checkpoint != "checkpoint" and app.checkpoint,
        "unpack": _folders(app.inputs),
        "make": sorted({*_folders(app.outputs), *parents} - set(app.optional_outputs)),
        "pack": _folders(app.outputs),
    }
    return json.dumps(
        {key: value for key, value in recipe.items() if value}, sort_keys=True
    ).encode()


def _wrap(layout: Layout, folder: Path, paths: dict[str, Path], app: Manifest) -> None:
    platform, _, plan_class = folder.name.partition("__")
    started = name = _main_program(folder, paths, app.main)
    layout.min_libc = max(layout.min_libc, inspect_program(paths[name], platform).min_libc)
    layout.programs.append(name)
    if app.stdout:
        started, script = _redirecting(platform, name, app)
        layout.files[started] = script
        layout.programs.append(started)
    environment = dict(app.env)
    if plan_class:
        threads = dict.fromkeys(("MINGA_THREADS", "OMP_NUM_THREADS"), "$NTHREADS")
        environment = threads | {"MINGA_GPU_DEVICE": "$GPU_DEVICE_NUM"} | environment
    if environment:
        # The wrapper gives a program these variables and no others.
        windows = {"SystemRoot": r"C:\Windows", "PATH": r"C:\Windows\system32;C:\Windows"}
        unix = {"PATH": "/usr/local/bin:/usr/bin:/bin:/system/bin"}
        environment = (windows if platform.startswith("windows") else unix) | environment
    fields = [
        ("application", started),
        ("stdin_filename", app.stdin),
        ("checkpoint_filename", app.checkpoint),
        ("fraction_done_filename", launch.PROGRESS_FILE),
        *(("setenv", f"{key}={value}") for key, value in environment.items()),
    ]
    lines = "".join(f"<{tag}>{escape(text)}</{tag}>\n" for tag, text in fields if text)
    task = f"<task>\n{lines}<append_cmdline_args/>\n<multi_process/>\n</task>"
    layout.files["job.xml"] = f"<job_desc>\n{task}\n</job_desc>\n".encode()
    # The wrapper starts only a link to one of the version's files.
    layout.linked = [started]


def _redirecting(platform: str, program: str, app: Manifest) -> tuple[str, bytes]:
    """The wrapper's own stdout_filename appends, and so repeats the output after a restart."""
    if platform.startswith("windows"):
        program, out, saved = (
            n.replace("/", "\\") for n in (program, app.stdout or "", app.checkpoint)
        )
        lines = [
            "@echo off",
            f'if not exist "{saved}" type nul > "{out}"',
            f'".\\{program}" %* >> "{out}"',
        ]
        return "minga_start.bat", "\r\n".join([*lines, "exit /b %errorlevel%", ""]).encode()
    shell = "/system/bin/sh" if "android" in platform else "/bin/sh"
    script = f"""#!{shell}
for saved in {app.checkpoint}; do [ -e "$saved" ] || : > {app.stdout}; done
exec ./{program} "$@" >> {app.stdout}
"""
    return "minga_start.sh", script.encode()


def _contain(layout: Layout, folder: Path, app: Manifest) -> None:
    if not isinstance(dockerfile := layout.files.get("Dockerfile"), Path):
        raise MingaError(f"{folder} has docker_wrapper, so it needs a Dockerfile beside it")
    if app.stdin or app.stdout:
        raise MingaError(f"docker_wrapper has no stdin or stdout; redirect them in {dockerfile}")
    if "job.toml" in layout.files:
        return
    for key, value in app.env.items():
        if not _SAFE_IN_A_SHELL.fullmatch(value):
            raise MingaError(f"docker_wrapper would garble env.{key}; set it in {dockerfile}")
    stated = re.findall(rb"(?im)^\s*WORKDIR\s+\"?(/[\w./-]+)", dockerfile.read_bytes())
    settings = {
        "workdir": stated[-1].decode() if stated else "/app",
        "use_gpu": bool(re.search("cuda|nvidia|opencl|gpu", folder.name.partition("__")[2])),
    }
    options = [
        f"-w {settings['workdir']}",
        *(f"-e {key}={value}" for key, value in app.env.items()),
    ]
    settings["create_args"] = " ".join(options)
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    layout.files["job.toml"] = "".join(lines).encode()
