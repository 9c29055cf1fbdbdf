"""Reads the rest of a BOINC project's folder: keys, plan classes, terms and lists."""

from dataclasses import dataclass
from pathlib import Path

from minga.apps.plan_classes.files import read_plan_classes
from minga.apps.plan_classes.spec import PlanClassSpec
from minga.apps.signing import SigningKey, read_public_key
from minga.boinc.importing.config import Config
from minga.figures.export import DUMPS
from minga.protocol.hand_written import Notes, read_section
from minga.protocol.xmltext import free_text

_APP_TAGS = [
    "name",
    "user_friendly_name",
    "min_version",
    "deprecated",
    "homogeneous_redundancy",
    "homogeneous_app_version",
    "weight",
    "beta",
    "target_nresults",
    "non_cpu_intensive",
    "n_size_classes",
    "fraction_done_exact",
    "locality_scheduling",
    "host_scale_check",
]


@dataclass
class Belongings:
    public_key: str
    signing_key: SigningKey | None
    plan_classes: list[PlanClassSpec]
    terms: str
    listed_apps: dict[str, str]
    """Their titles by name, from `project.xml`."""


def read_belongings(config: Config, notes: Notes) -> Belongings:
    root, keys = config.root, config.folder("key_dir", "keys")
    listed = read_project_list(path, notes) if (path := root / "project.xml").is_file() else {}
    if (path := root / "db_dump_spec.xml").is_file():
        check_dump_spec(path, notes)
    classes = read_plan_classes(path) if (path := root / "plan_class_spec.xml").is_file() else []
    terms = free_text(path.read_bytes()) if (path := root / "terms_of_use.txt").is_file() else ""

    public = read_public_key(keys / "code_sign_public")
    private = SigningKey.load(path) if (path := keys / "code_sign_private").is_file() else None
    if not private or private.public_text() != public:
        private = None
        notes.append(
            f"{keys} lacks the private half of code_sign_public; to publish, give its path to "
            "`minga app add --key`"
        )
    if any(keys.glob("old_key_*")):
        notes.append("a host that still holds an older signing key will be told to attach again")
    return Belongings(public, private, classes, terms.strip(), listed)


def read_project_list(path: Path, notes: Notes) -> dict[str, str]:
    """Platforms need no list in Minga, since each version names its own."""
    listed = read_section(path.read_bytes(), str(path), "boinc", notes)
    listed.name_strangers(("app", "platform"))
    titles: dict[str, str] = {}
    for app in listed.each("app"):
        app.name_strangers(_APP_TAGS)
        if (name := app.text("name")) in titles:
            app.note(f"{name} is listed twice")
        titles[name] = app.text("user_friendly_name")
    return titles


def check_dump_spec(path: Path, notes: Notes) -> None:
    spec = read_section(path.read_bytes(), str(path), "boinc_db_dump_spec", notes)
    for enumeration in spec.each("enumeration"):
        for output in enumeration.each("output"):
            ending = {"gzip": ".gz", "zip": ".zip"}.get(output.text("compression"), "")
            if (name := enumeration.text("filename") + ending) not in DUMPS:
                output.note(f"Minga exports {', '.join(DUMPS)}, and no {name}")
    if archive := spec.one("archive_dir"):
        archive.note("Minga keeps only the latest export; copy files/stats to keep older ones")
