"""A small BOINC project on a real MariaDB: its folder, and the columns that an import reads."""

import asyncio
import getpass
import shutil
import time
from contextlib import contextmanager
from hashlib import md5
from itertools import count
from pathlib import Path
from textwrap import wrap

import asyncmy
import bcrypt
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from bench.neighbours import eventually, running
from minga.apps.signing import SigningKey
from tests.support.processes import require
from tests.support.server import LINUX

KEY = SigningKey.generate()
PASSWORD = "old secret"
_CREDIT = "total_credit expavg_credit expavg_time"
# Whole numbers, real numbers, and text.
TABLES = {
    "platform": ("deprecated", "", "name"),
    "app": (
        "deprecated min_version beta homogeneous_redundancy homogeneous_app_version "
        "non_cpu_intensive n_size_classes fraction_done_exact target_nresults",
        "weight min_avg_pfc",
        "name user_friendly_name",
    ),
    "app_version": (
        "appid version_num platformid deprecated beta min_core_version max_core_version",
        "pfc_n pfc_avg pfc_scale expavg_credit expavg_time",
        "plan_class xml_doc",
    ),
    "user": (
        "teamid show_hosts",
        _CREDIT,
        "email_addr name passwd_hash authenticator cross_project_id project_prefs global_prefs "
        "venue country url",
    ),
    "team": ("userid joinable", _CREDIT, "name description url country"),
    "host": (
        "userid rpc_seqno rpc_time max_results_day p_ncpus",
        f"{_CREDIT} on_frac active_frac gpu_active_frac d_free p_fpops m_nbytes avg_turnaround",
        "host_cpid venue os_name os_version p_vendor p_model domain_name",
    ),
    "host_app_version": (
        "host_id app_version_id max_jobs_per_day consecutive_valid",
        "pfc_n pfc_avg et_n et_avg",
        "",
    ),
    "workunit": (
        "appid batch delay_bound canonical_resultid error_mask assimilate_state file_delete_state "
        "min_quorum priority size_class app_version_num",
        "rsc_fpops_est rsc_memory_bound rsc_disk_bound",
        "name xml_doc result_template_file keywords",
    ),
    "result": (
        "workunitid server_state outcome validate_state exit_status app_version_id sent_time "
        "report_deadline received_time hostid",
        "flops_estimate cpu_time elapsed_time peak_working_set_size peak_swap_size "
        "peak_disk_usage granted_credit",
        "name xml_doc_in stderr_out",
    ),
    "batch": ("app_id user_id state", "expire_time", "name"),
    "assignment": ("workunitid multi target_type target_id", "", ""),
    "consent": ("userid consent_type_id consent_flag consent_time", "", ""),
    "consent_type": ("enabled", "", "shortname"),
    "user_submit": ("user_id submit_all max_jobs_in_progress", "quota", ""),
    "user_submit_app": ("user_id app_id", "", ""),
    "user_deleted": ("userid", "", "public_cross_project_id"),
    "host_deleted": ("hostid", "", "public_cross_project_id"),
    **dict.fromkeys(("thread", "private_messages", "profile", "badge"), ("", "", "")),
    **dict.fromkeys(("msg_to_host", "msg_from_host"), ("handled", "", "")),
}
INPUT_TEMPLATE = """<file_info/>
<workunit>
  <file_ref><open_name>in</open_name><copy_file/></file_ref>
  <rsc_fpops_est>1e10</rsc_fpops_est><min_quorum>2</min_quorum>
</workunit>"""
OUTPUT_TEMPLATE = """<file_info><name><OUTFILE_0/></name><max_nbytes>50000</max_nbytes></file_info>
<result><file_ref>
  <file_name><OUTFILE_0/></file_name><open_name>out</open_name><copy_file/>
</file_ref></result>"""
PROGRAM = b"#!/bin/sh\ntr a-z A-Z < in > out\necho 0 > boinc_finish_called\n"


def digest(content):
    return md5(content if isinstance(content, bytes) else content.encode()).hexdigest()


async def _execute(socket, database, statement, values):
    options = {"unix_socket": socket, "user": "root", "database": database, "autocommit": True}
    async with await asyncmy.connect(**options) as connection, connection.cursor() as cursor:
        await cursor.execute(statement, values or None)
        return cursor.lastrowid or await cursor.fetchall()


@contextmanager
def mariadb(folder):
    """Yields its socket. It has no port, and no accounts to check."""
    program = shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin")
    require(program, "needs mariadbd: sudo apt-get install mariadb-server-core")
    socket = str(folder / "socket")
    command = [program, "--no-defaults", f"--datadir={folder}", f"--socket={socket}"]
    command += ["--skip-networking", "--skip-grant-tables", f"--user={getpass.getuser()}"]
    command += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0"]
    with (folder / "log").open("w") as log, running(command, stderr=log):
        eventually(lambda: "ready for connections" in (folder / "log").read_text())
        yield socket


class OldProject:
    _numbers = count()

    def __init__(self, root, socket, url):
        self.root, self.socket, self.url = Path(root), socket, url
        self.site = url.rstrip("/")
        self.name, self.now = f"boinc{next(self._numbers)}", int(time.time())
        self.database = f"mysql://root@localhost/{self.name}?socket={socket}"
        statements = [f"CREATE DATABASE {self.name} CHARSET latin1", f"USE {self.name}"]
        for table, groups in TABLES.items():
            columns = [
                "id int AUTO_INCREMENT PRIMARY KEY",
                f"create_time int DEFAULT {self.now - 9999}",
            ]
            for names, kind in zip(
                groups, ("int DEFAULT 0", "double DEFAULT 0", "blob"), strict=True
            ):
                columns += [f"{name} {kind}" for name in names.split()]
            statements.append(f"CREATE TABLE {table} ({', '.join(columns)})")
        asyncio.run(_execute(socket, None, "; ".join(statements), ()))

        numbers = load_pem_private_key(KEY.pem().encode(), None).private_numbers()
        whole = numbers.public_numbers.n, numbers.public_numbers.e, numbers.d
        private = b"".join(number.to_bytes(128) for number in whole) + bytes(320)
        self.write("keys/code_sign_private", "\n".join(["1024", *wrap(private.hex(), 64), ".\n"]))
        self.write("keys/code_sign_public", KEY.public_text() + "\n")
        self.write("templates/upper_in", INPUT_TEMPLATE)
        self.write("templates/upper_out", OUTPUT_TEMPLATE)
        (self.root / "upload").mkdir()
        self.configure("sample_bitwise_validator --app upper")
        self.add("platform", name=LINUX)
        self.add(
            "app", id=4, name="upper", user_friendly_name="Upper & lower", weight=1, min_avg_pfc=2
        )
        self.version(id=7, pfc_n=500, pfc_avg=2, pfc_scale=1)
        self.input = self.download("words.txt", b"hello")

    def sql(self, statement, *values):
        return asyncio.run(_execute(self.socket, self.name, statement, values))

    def add(self, table, **row):
        values = [value.encode() if isinstance(value, str) else value for value in row.values()]
        marks = ", ".join(["%s"] * len(row))
        return self.sql(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", *values)

    def write(self, name, content):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def configure(self, *daemons, options=""):
        commands = "".join(f"<daemon><cmd>{command}</cmd></daemon>" for command in daemons)
        self.write(
            "config.xml",
            f"""<boinc><config><long_name>Old Gaps</long_name><master_url>{self.url}</master_url>
            <upload_url>{self.site}_cgi/file_upload_handler</upload_url><db_name>x</db_name>
            <download_url>{self.site}/download</download_url>{options}
            <uldl_dir_fanout>1024</uldl_dir_fanout>
            <daily_result_quota>100</daily_result_quota></config><daemons>{commands}</daemons></boinc>""",
        )

    def fanned_out(self, folder, name):
        return f"{folder}/{int(digest(name)[1:8], 16) % 1024:x}/{name}"

    def download(self, name, content):
        self.write(place := self.fanned_out("download", name), content)
        return f"""<file_info><name>{name}</name><url>{self.site}/{place}</url>
            <md5_cksum>{digest(content)}</md5_cksum><nbytes>{len(content)}</nbytes></file_info>"""

    def version(self, name="upper_1.0", **row):
        self.write(f"download/{name}", PROGRAM)
        document = f"""<file_info><name>{name}</name><executable/>
            <file_signature>\n{KEY.sign(digest(PROGRAM))}\n</file_signature></file_info>
            <app_version><app_name>upper</app_name><dont_throttle/>
            <file_ref><file_name>{name}</file_name><main_program/></file_ref></app_version>"""
        usual = {"appid": 4, "version_num": 100, "platformid": 1, "plan_class": ""}
        return self.add("app_version", **usual | {"xml_doc": document} | row)

    def user(self, name, /, **row):
        """With a host of the same id."""
        email = f"{name}@example.org"
        hashed = bcrypt.hashpw(digest(PASSWORD + email).encode(), bcrypt.gensalt(4))
        usual = {"email_addr": email, "name": name, "passwd_hash": b"$2y" + hashed[3:]}
        usual |= {"authenticator": digest(name), "cross_project_id": digest(email)}
        who = self.add("user", **usual | {"total_credit": 1000, "expavg_time": self.now} | row)
        facts = {"host_cpid": digest(f"host {name}"), "os_name": "Linux", "domain_name": name}
        self.add(
            "host",
            id=who,
            userid=who,
            total_credit=600,
            p_fpops=4e9,
            p_ncpus=4,
            rpc_seqno=9,
            rpc_time=self.now - 60,
            **facts,
        )
        return who

    def job(self, name, arguments="", **row):
        document = f"""{self.input}<workunit><file_ref><file_name>words.txt</file_name>
            <open_name>in</open_name><copy_file/></file_ref>
            <command_line>\n{arguments}\n</command_line></workunit>"""
        usual = {"appid": 4, "min_quorum": 2, "delay_bound": 86400, "size_class": -1}
        usual |= {"rsc_fpops_est": 1e10, "rsc_memory_bound": 1e8, "rsc_disk_bound": 1e8}
        usual |= {"result_template_file": "templates/upper_out", "xml_doc": document}
        return self.add("workunit", name=name, **usual | row)

    def task(self, job, name, host, output=None, **row):
        """It is in progress, unless it has an outcome."""
        if output is not None:
            self.write(self.fanned_out("upload", f"{name}_r77_0"), output)
        document = OUTPUT_TEMPLATE.replace("<OUTFILE_0/>", f"{name}_r77_0")
        usual = {"server_state": 5 if "outcome" in row else 4, "app_version_id": 7}
        usual |= {"sent_time": self.now - 600, "report_deadline": self.now + 86400}
        usual |= {"flops_estimate": 4e9, "elapsed_time": 5, "cpu_time": 5, "xml_doc_in": document}
        return self.add("result", workunitid=job, name=name, hostid=host, **usual | row)
