"""BOINC's hand-written files are read with their meaning, and their mistakes are named."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minga import MingaError
from minga.apps.folder import read_app
from minga.apps.signing import SigningKey
from minga.boinc.importing import documents
from minga.boinc.importing.config import read_config
from minga.boinc.importing.daemons import read_daemons
from minga.protocol.hand_written import read_section
from tests.support.server import LINKS_BOINC, LINUX

KEY = SigningKey.generate()
INPUTS = """<?xml version="1.0"?>
<file_info><number>0</number><sticky/></file_info>
<file_info><physical_name>table.dat</physical_name></file_info>
<!-- <file_info/> -->
<workunit>
  <file_ref><file_number>1</file_number><open_name>shared/in</open_name><copy_file>1</copy_file></file_ref>
  <file_ref><copy_file>0</copy_file></file_ref>
  <command_line>-n 007</command_line>
  <rsc_fpops_est>3e16</rsc_fpops_est><rsc_fpops_bound>600000000000000000000</rsc_fpops_bound>
  <rsc_memory_bond>1e9</rsc_memory_bond>
  <min_quorum> 3 </min_quorum><credit>420</credit>
</workunit>"""
OUTPUTS = """<output_template>
<file_info><name><OUTFILE_0/>.tgz</name><gzip_when_done/><url><UPLOAD_URL/></url></file_info>
<file_info><name><OUTFILE_1/></name></file_info>
<result>
  <file_ref><file_name><OUTFILE_1/></file_name><open_name>log</open_name><optional/><no_validate/></file_ref>
  <file_ref><file_name><OUTFILE_0/>.tgz</file_name><open_name>out</open_name><copy_file/></file_ref>
</result></output_template>"""
VERSION = """<version>
<file><physical_name>run_1.2</physical_name><main_program/></file>
<file><physical_name>kernel_1.2.cl</physical_name><logical_name>kernel.cl</logical_name><copy_file/></file>
<needs_network/><file_prefix>shared</file_prefix><dont_throtle/>
</version>"""


def project_with(root, inputs=INPUTS, outputs=OUTPUTS, version=VERSION):
    folder = root / "apps/seeds/1.2" / LINUX
    files = {"run_1.2": LINKS_BOINC, "run_1.2.sig": "00", "kernel_1.2.cl": "k", "notes": "n"}
    places = {folder / name: text for name, text in (files | {"version.xml": version}).items()}
    places |= {root / "templates/seeds_in": inputs, root / "templates/seeds_out": outputs}
    for path, text in places.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return folder.parents[1]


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


CONFIG = """\ufeff<?xml version="1.0" ?>
<boinc><config>
<master_url>
   https://example.org/gaps/
</master_url><long_name>Q & A</long_name>
<upload_url>https://up.example.org/gaps_cgi/file_upload_handler</upload_url>
<download_url>https://example.org/gaps/download</download_url><db_passwd>${SECRET}</db_passwd>
<!-- <daily_result_quota>5</daily_result_quota> --><max_wus_in_progres>3</max_wus_in_progres>
<max_wus_in_progress_gpu>8</max_wus_in_progress_gpu><debug_send/>
<max_jobs_in_progress><project><total_limit><jobs>1</jobs></total_limit></project></max_jobs_in_progress>
</config><daemons>
<daemon><cmd>script_validator --app a --mod 2 0
 --init_script "ok.py runtime files" --compare_script true</cmd></daemon>
<daemon><cmd>script_validator --app a --mod 2 1
 --init_script "ok.py runtime files" --compare_script true</cmd></daemon>
<daemon><cmd>sample_substr_validator -app b --stderr_string "All done"
 --credit_from_runtime</cmd></daemon>
<daemon><cmd>script_validator --app c --compare_script "same.py result_id result_id2"</cmd></daemon>
<daemon><cmd>sample_trivial_validator --app d</cmd><disabled>1</disabled></daemon>
</daemons></boinc>"""
AUXILIARY = """<config><max_jobs_in_progress><app><app_name>a</app_name>
<cpu_limit><jobs>2</jobs><per_proc/></cpu_limit><gpu_limit><jobs>5</jobs></gpu_limit>
</app></max_jobs_in_progress></config>"""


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
