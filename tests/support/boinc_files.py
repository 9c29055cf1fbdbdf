"""A BOINC project's files, as small as they can be."""

from minga.apps.signing import SigningKey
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
