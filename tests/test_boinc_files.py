"""BOINC's hand-written files are read with their meaning, and their mistakes are named."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minga import MingaError
from minga.apps.folder import read_app
from minga.boinc.importing import documents
from minga.boinc.importing.config import read_config
from minga.boinc.importing.daemons import read_daemons
from minga.protocol.hand_written import read_section
from tests.support.boinc_files import AUXILIARY, CONFIG, INPUTS, KEY, OUTPUTS, VERSION, project_with


def test_an_app_of_a_boinc_project_is_published_as_it_is(server, tmp_path):
    notes = "\n".join(
        server.project.add_app(project_with(tmp_path), server.folder.signing_key).notes
    )
    for mistake in (
        "line 10: <rsc_memory_bond> is unknown",
        "did you mean <rsc_memory_bound>?",
        "did you mean <dont_throttle>?",
        "so this is file 0",
        "20,000 times the estimate",
    ):
        assert mistake in notes
    app = server.project.app("seeds")
    assert (app.inputs, app.outputs) == (["shared/in", "table.dat"], ["out", "log"])
    assert (app.quorum, app.credit, app.job.credit, app.job.memory) == (3, "fixed", 420, 5e8)
    assert (app.validator.kind, app.validator.ignore) == ("gzip", ["log"])

    server.project.submit("seeds", [{"shared/in": b"a", "table.dat": b"b", "flops": 1e10}])
    reply = server.client().call(cpu=1)
    assert reply.tasks[0].command_line.strip() == "-n 007"
    assert reply.root.xpath("*/file_ref[copy_file]/open_name/text()") == [
        "kernel.cl",
        "shared/in",
        "out",
    ]
    assert {f.open_name for f in reply.tasks[0].program_files} == {"kernel.cl", "notes", "run_1.2"}
    packed = [file.info.find("gzip_when_done") is not None for file in reply.tasks[0].outputs]
    assert (packed, reply["app_version/file_prefix"]) == ([True, False], "shared")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"inputs": INPUTS.replace("<!-- ", "").replace(" -->", "")},
            "3 <file_info> do not pair with 2",
        ),
        ({"inputs": INPUTS.replace("3e16", "3,5")}, "line 9: <rsc_fpops_est> must be a number"),
        ({"inputs": INPUTS.replace("</workunit>", "")}, "seeds_in is not XML"),
        ({"outputs": OUTPUTS.replace("/>.tgz</name", "/></name")}, "no <file_ref> names OUTFILE_0"),
        ({"version": VERSION.replace("run_1.2", "run_1.3")}, "did you mean 'run_1.2'"),
        ({"version": VERSION.replace("<main_program/>", "")}, "exactly one <file>"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, change, message):
    with pytest.raises(MingaError, match=message):
        read_app(project_with(tmp_path, **change), KEY)


def test_one_ignored_output_needs_no_list(tmp_path):
    folder = project_with(tmp_path)
    (folder / "app.toml").write_text('name = "seeds"\nvalidator.ignore = "log"')
    assert read_app(folder, KEY)[0].manifest.validator.kind == "gzip"


def test_only_a_published_app_needs_no_versions(server, tmp_path):
    (tmp_path / "app.toml").write_text('name = "new"')
    with pytest.raises(MingaError, match="has no versions"):
        server.project.add_app(tmp_path, server.folder.signing_key)
    (tmp_path / "app.toml").write_text('name = "upper"\nweight = 3')
    assert (
        "only its settings" in server.project.add_app(tmp_path, server.folder.signing_key).notes[0]
    )
    assert server.project.app("upper").weight == 3


def test_a_configuration_gives_settings_and_validators(tmp_path):
    (tmp_path / "config.xml").write_text(CONFIG)
    (tmp_path / "config_aux.xml").write_text(AUXILIARY)
    config = read_config(tmp_path, notes := [])
    settings, apps = config.settings(), read_daemons(config.whole, Path("/bin"))
    assert (settings["name"], settings["url"]) == ("Q and A", "https://example.org/gaps/")
    assert settings["old_addresses"]["scheduler"] == ["/gaps_cgi/cgi"]
    assert {key: n for key, n in settings["limits"].items() if n} == {"gpu_in_progress": 8}
    assert config.app_limits == {"a": {"cpu_in_progress": 2, "gpu_in_progress_per_host": 5}}
    assert {name: hooks.settings for name, hooks in apps.items()} == {
        "a": {"validator": {"kind": "script", "check": "ok.py runtime files"}},
        "b": {"credit": "runtime", "validator": {"kind": "substring", "stderr_has": "All done"}},
        "c": {"validator": {"kind": "script", "check": "missing_validator"}},
    }
    for mistake in ("${SECRET}", "mean <max_wus_in_progress>", "config_aux.xml", "up.example.org"):
        assert mistake in "".join(notes)


@given(st.text("<>/&;!-[]ab #x0\0\n"))
def test_any_text_is_read_or_refused(text):
    assert set(documents.read_document(f"<file_ref>{text}").infos) == set()
    assert "\n" not in documents.command_line(f"<command_line>{text}</command_line>")
    with suppress(MingaError):
        assert read_section(text.encode(), "f", "a", []).tag in ("a", "file")
