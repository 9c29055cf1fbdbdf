"""Works out each app's validator and delivery from the daemons in `config.xml`."""

import shlex
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from minga.apps.templates import Settings
from minga.hooks.own_code import TRY_LATER
from minga.protocol.hand_written import Section

_OWN_DUTIES = [
    "feeder",
    "transitioner",
    "file_deleter",
    "antique_file_deleter",
    "db_dump",
    "update_stats",
    "census",
    "size_census",
    "size_regulator",
    "delete_expired_tokens.php",
    "delete_expired_users_and_hosts.php",
    "dummy_assimilator",
    "sample_dummy_assimilator",
    "batch_accel.php",
    "batch_stats.php",
]
_OF_THE_SITE = ("update_uotd", "update_forum", "update_profile", "notify", "badge", "team_import")
_CREDIT = {"credit_from_wu": "fixed", "credit_from_runtime": "runtime", "no_credit": "none"}
_DATABASE_IDS = {"result_id", "result_id2"}


@dataclass
class Hooks:
    settings: Settings = field(default_factory=dict)
    scripts: dict[str, str] = field(default_factory=dict)
    """For the app's `server` folder."""

    def hold_results(self, cause: str) -> None:
        """A guess at the validator could reject sound results, or accept wrong ones."""
        self.settings["validator"] = {"kind": "script", "check": "missing_validator"}
        self.scripts["missing_validator"] = (
            "#!/bin/sh\n# Results wait until [validator] in app.toml is changed.\n"
            f"echo {shlex.quote(cause)} >&2\nexit {TRY_LATER}\n"
        )

    def run_in_place(self, line: str, folder: Path) -> str:
        """A script stays beside whatever it loads. While it is missing, its jobs wait."""
        script, *words = line.split()
        path, name = shlex.quote(str(folder / script)), Path(script).name
        self.scripts[name] = (
            f"#!/bin/sh\ncd {shlex.quote(str(folder))} && [ -x {path} ] || exit {TRY_LATER}\n"
            f'exec {path} "$@"\n'
        )
        return shlex.join([name, *words])


class _Command:
    def __init__(self, entry: Section) -> None:
        self.entry = entry
        try:
            self._words = [w for w in shlex.split(entry.text("cmd")) if w != "run_in_ops"] or [""]
        except ValueError:
            raise entry.error("a quote in <cmd> is not closed") from None
        self.program = Path(self._words[0]).name
        self._flags = [word.lstrip("-") if word.startswith("-") else None for word in self._words]

    def has(self, flag: str) -> bool:
        return flag in self._flags

    def value(self, flag: str) -> str:
        return [*self._words, ""][self._flags.index(flag) + 1].strip() if self.has(flag) else ""


def read_daemons(whole: Section, scripts_folder: Path) -> defaultdict[str, Hooks]:
    """By the app's name."""
    apps: defaultdict[str, Hooks] = defaultdict(Hooks)
    seen, of_the_site = set(), []
    for entry in (e for kind in ("daemons", "tasks") for s in whole.each(kind) for e in s.each()):
        command = _Command(entry)
        program, app = command.program, command.value("app")
        # A validator may be split over several processes.
        if entry.flag("disabled") or program in _OWN_DUTIES or (program, app) in seen:
            continue
        seen.add((program, app))
        if "validat" in program and app:
            _read_validator(command, apps[app], scripts_folder)
        elif "assimil" in program and app:
            _read_assimilator(command, apps[app], scripts_folder)
        elif program.startswith(_OF_THE_SITE):
            of_the_site.append(program)
        elif program == "db_purge":
            entry.note("db_purge is left behind; give batches an expire_after, or retire them")
        else:
            entry.note(f"{program} is left behind; if it makes jobs, use `minga create-work` in it")
    if of_the_site:
        whole.notes.append(
            f"{whole.source}: Minga has no forums, profiles, badges or BOINC-wide teams, so "
            f"{', '.join(of_the_site)} stay behind"
        )
    return apps


def _read_validator(command: _Command, hooks: Hooks, folder: Path) -> None:
    for flag in filter(command.has, _CREDIT):
        hooks.settings["credit"] = _CREDIT[flag]
    scripts = {"check": command.value("init_script"), "compare": command.value("compare_script")}
    scripts = {key: line for key, line in scripts.items() if line and line != "true"}
    obstacle = None
    match command.program:
        case "sample_bitwise_validator":
            hooks.settings["validator"] = {"kind": "gzip" if command.has("is_gzip") else "bitwise"}
        case "sample_substr_validator":
            key = "stderr_lacks" if command.has("reject_if_present") else "stderr_has"
            hooks.settings["validator"] = {"kind": "substring", key: command.value("stderr_string")}
        case "sample_trivial_validator" | "script_validator" if not scripts:
            hooks.settings["validator"] = {"kind": "trivial"}
        case "script_validator" if _DATABASE_IDS.isdisjoint(" ".join(scripts.values()).split()):
            lines = {key: hooks.run_in_place(line, folder) for key, line in scripts.items()}
            hooks.settings["validator"] = {"kind": "script", **lines}
            command.entry.note(f"the validator's scripts are run in {folder}, so keep that folder")
        case "script_validator":
            obstacle = "its scripts look results up in BOINC's database"
        case program:
            obstacle = f"{program} is built on BOINC's database"
    if obstacle:
        app = command.value("app")
        hooks.hold_results(f"the validator of {app} is left behind, as {obstacle}")
        command.entry.note(
            f"the validator of {app} is left behind, as {obstacle}; its results wait until you "
            f"set [validator] in apps/{app}/app.toml and run `minga app add apps/{app}`"
        )


def _read_assimilator(command: _Command, hooks: Hooks, folder: Path) -> None:
    line, app = command.value("script"), command.value("app")
    if command.program == "script_assimilator" and line:
        hooks.settings["delivery"] = {"script": hooks.run_in_place(line, folder)}
        command.entry.note(
            f"{line.split()[0]} is run in {folder}; check that it does not use BOINC's database"
        )
    else:
        command.entry.note(
            f"{command.program} is left behind; the results of {app} are kept for `minga fetch`, "
            f"or set [delivery] in apps/{app}/app.toml"
        )
