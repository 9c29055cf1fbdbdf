"""Files that real BOINC projects wrote, where a copy of them is at hand."""

import re
import shutil
from pathlib import Path

import pytest

from minga import MingaError
from minga.apps.manifest import Manifest
from minga.apps.templates import combined, read_template, under
from minga.apps.version_xml import lay_out_as_described
from minga.boinc.importing.config import read_config
from minga.boinc.importing.daemons import read_daemons
from minga.boinc.importing.folder import check_dump_spec, read_project_list

OTHERS = Path(__file__).parents[2] / "shared" / "public-files"
pytestmark = pytest.mark.skipif(not OTHERS.is_dir(), reason="needs other projects' files")


@pytest.mark.parametrize(
    ("names", "meaning", "mistakes"),
    [
        (
            "cosmology-camb.in cosmology-camb.out",
            {
                "inputs": ["params.ini"],
                "args": "params.ini",
                "quorum": 1,
                "credit": 420,
                "kind": "gzip",
                "outputs": 6,
            },
            [],
        ),
        (
            "minecraft-seeds.in minecraft-seeds.out",
            {"inputs": [], "outputs": 0, "flops": 3e16, "deadline": 259_200},
            ["20,000 times", "no output files"],
        ),
        (
            "minecraft-onechunk.in boinc2docker.out",
            {"copied": ["jf_MD5", "shared/results.tgz"], "flops": 2.8e13},
            ["1e+07 times"],
        ),
        (
            "sourcefinder.in sourcefinder.out",
            {
                "inputs": ["shared/input.fits.gz", "shared/parameters.tar.gz"],
                "outputs": 1,
                "kind": "trivial",
            },
            ["did you mean <rsc_disk_bound>", "not compared"],
        ),
    ],
)
def test_templates(names, meaning, mistakes):
    notes = []
    read = (
        read_template(OTHERS / f"templates/{n}.xml", notes, is_input=n.endswith("in"))
        for n in names.split()
    )
    app = Manifest.model_validate(under({"name": "a"}, combined(*read)))
    facts = vars(app) | vars(app.job) | {"kind": app.validator.kind, "outputs": len(app.outputs)}
    assert {key: facts[key] for key in meaning} == meaning
    assert all(mistake in note for mistake, note in zip(mistakes, notes, strict=True))


@pytest.mark.parametrize(
    ("name", "main", "copied", "options"),
    [
        (
            "minecraft-opencl-amd",
            "kaktwoos_2.13_opencl_amd.exe",
            ["kaktwoos-amd.cl", "kaktwoos.cl"],
            ("", False),
        ),
        (
            "sourcefinder-vbox64",
            "vboxwrapper",
            ["vboxwrapper", "vm_image.vdi", "vbox_job.xml"],
            ("7.5.0", True),
        ),
    ],
)
def test_versions(tmp_path, name, main, copied, options):
    path = shutil.copyfile(OTHERS / f"versions/{name}.version.xml", tmp_path / "version.xml")
    for file in re.findall("<physical_name>(.*)<", path.read_text()):
        (tmp_path / file).write_text("x")
    layout = lay_out_as_described(tmp_path, {each.name: each for each in tmp_path.iterdir()}, [])
    assert (layout.programs, layout.copied) == ([main], copied)
    assert (layout.api_version, layout.options.dont_throttle) == options


@pytest.mark.parametrize(
    ("name", "limits", "validators", "mistakes"),
    [
        (
            "cosmology",
            [6, 500, 20, 0],
            {"script": 3},
            ["${URL_BASE}", "camb_legacy_work_generator"],
        ),
        (
            "minecraft",
            [6, 500, 8, 8],
            {"script": 5, "substring": 1},
            ["without <reliable_on_priority>", "validator of kaktwoos"],
        ),
        (
            "sourcefinder",
            [6, 500, 1, 0],
            {"bitwise": 1},
            ["only from config_aux.xml", "sample_assimilator"],
        ),
    ],
)
def test_configurations(tmp_path, name, limits, validators, mistakes):
    shutil.copyfile(OTHERS / f"config/{name}.config.xml", tmp_path / "config.xml")
    config = read_config(tmp_path, notes := [])
    kinds = [
        hooks.settings["validator"]["kind"]
        for hooks in read_daemons(config.whole, tmp_path).values()
    ]
    assert list(config.limits.values()) == limits
    assert {kind: kinds.count(kind) for kind in kinds} == validators
    assert all(mistake in "".join(notes) for mistake in mistakes)
    if name == "sourcefinder":
        assert config.settings()["url"] == "http://project.example/duchamp/"
    else:
        with pytest.raises(MingaError, match="fill that in"):
            config.settings()


def test_lists_of_apps_and_of_exports():
    notes = []
    lists = [read_project_list(path, notes) for path in sorted(OTHERS.glob("project/*"))]
    assert (list(map(len, lists)), lists[0]["camb"], notes) == ([3, 6, 1], "camb_legacy", [])
    check_dump_spec(OTHERS / "config/pogs.db_dump_spec.xml", notes)
    assert ["only the latest export" in note for note in notes] == [True]
