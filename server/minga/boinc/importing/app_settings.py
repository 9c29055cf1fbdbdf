"""Works out each app's `app.toml`, from its row, its templates and its daemons."""

from dataclasses import dataclass

from pydantic import ValidationError

from minga.apps import templates
from minga.apps.manifest import Manifest
from minga.apps.templates import Settings
from minga.boinc.importing.config import Config
from minga.boinc.importing.daemons import Hooks
from minga.boinc.importing.source import Source, words
from minga.errors import MingaError, describe
from minga.protocol.hand_written import Notes

_APPS = """
    SELECT id, name, user_friendly_name, deprecated, min_avg_pfc, min_version, weight, beta,
        homogeneous_redundancy, homogeneous_app_version, non_cpu_intensive, n_size_classes,
        fraction_done_exact, target_nresults,
        (SELECT min_quorum FROM workunit WHERE appid = app.id ORDER BY id DESC LIMIT 1)
    FROM app ORDER BY id
"""
_REDUNDANCY = {0: "off", 1: "fine", 2: "coarse"}
MAX_QUORUM = 10


@dataclass
class OldApp:
    id: int
    is_deprecated: bool
    min_avg_pfc: float
    manifest: Manifest
    scripts: dict[str, str]


async def read_apps(
    source: Source, config: Config, hooks: dict[str, Hooks], notes: Notes
) -> dict[int, OldApp]:
    apps, options = {}, config.options
    for row in await source.rows(_APPS):
        app_id, stored_name, title, is_deprecated, pfc, least, weight, is_beta, redundancy = row[:9]
        is_one_version, is_light, classes, is_exact, adaptive_quorum, last_quorum = row[9:]
        own_hooks = hooks.get(name := words(stored_name), Hooks())
        if "validator" not in own_hooks.settings:
            own_hooks.hold_results(f"no validator for {name} was found in config.xml")
            notes += [
                f"config.xml runs no validator for {name}; its results wait until you set "
                f"[validator] in apps/{name}/app.toml and run `minga app add apps/{name}`"
            ] * (not is_deprecated)
        level = redundancy or options.number("homogeneous_redundancy") or 0
        own = {
            "name": name,
            "title": words(title)[:200],
            "min_version": least or None,
            "weight": max(1e-6, min(weight, 1e6)),
            "beta": bool(is_beta),
            "homogeneous_redundancy": _REDUNDANCY.get(int(level), "fine"),
            "homogeneous_version": bool(is_one_version),
            "non_cpu_intensive": bool(is_light) or options.flag("non_cpu_intensive"),
            "size_classes": max(1, classes),
            "fraction_done_exact": bool(is_exact),
            "reliable_retries": options.flag("reliable_on_priority"),
            "retry_deadline_factor": min(options.number("reliable_reduced_delay_bound") or 1, 1),
            "limits": config.app_limits.get(name, {}),
            "credit": "pfc",
            **own_hooks.settings,
        }
        if adaptive_quorum > 1:
            own |= {"adaptive_replication": True, "quorum": min(adaptive_quorum, MAX_QUORUM)}
        usual = {"quorum": min(last_quorum or 2, MAX_QUORUM)} | _from_templates(name, config, notes)
        try:
            manifest = Manifest.model_validate(_with_credit(templates.under(own, usual), notes))
        except ValidationError as error:
            raise MingaError(f"the app {name}: {describe(error.errors())}") from None
        apps[app_id] = OldApp(app_id, bool(is_deprecated), pfc, manifest, own_hooks.scripts)
    return apps


def _from_templates(name: str, config: Config, notes: Notes) -> Settings:
    """Jobs that are under way carry their own names, so a faulty template stops nothing."""
    found: Settings = {}
    try:
        found = templates.settings_from_templates(name, [config.root / "templates"], notes)
        Manifest.model_validate(templates.under({"name": name}, found))
    except (MingaError, ValidationError) as error:
        found = {}
        problem = describe(error.errors()) if isinstance(error, ValidationError) else error
        notes.append(f"the templates of {name} are left behind: {problem}")
    if not {"inputs", "outputs"} <= found.keys():
        notes.append(
            f"{name} lacks a template of its own name; give `minga create-work` the templates, or "
            f"set inputs and outputs in apps/{name}/app.toml"
        )
    return {"inputs": [], "outputs": [], "job": dict(templates.BOINC_DEFAULTS)} | found


def _with_credit(settings: Settings, notes: Notes) -> Settings:
    if settings["credit"] == "fixed" and "credit" not in settings["job"]:
        settings["job"]["credit"] = 0
        notes.append(f"jobs of {settings['name']} earn only the --credit that each is created with")
    return settings
