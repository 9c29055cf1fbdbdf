"""Times the import of a BOINC project with a million accounts, hosts, jobs and tasks. Linux only.

It adds the rows to the database of a throw-away BOINC project, which must be running and have an
app, a version and one job to copy, with its tasks. MariaDB only.
"""

import argparse
import asyncio
import json
import logging
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from minga.boinc.importing.config import read_config
from minga.boinc.importing.source import address_of
from minga.units import MB

MAX_SECONDS, MAX_MEMORY = 300, 500 * MB
# One account in three has computing preferences, of 3,600 kinds. One host in two has a record.
_FILLING = """
    SET sql_mode = '', unique_checks = 0, @now = unix_timestamp(), @n = 1000;
    INSERT INTO team (id, userid, name, total_credit, expavg_credit, expavg_time, create_time)
    SELECT @n + seq, @n + seq, concat('Team ', seq), seq * 1e3, seq, @now, @now
    FROM seq_1_to_{teams};
    INSERT INTO user (id, create_time, email_addr, name, authenticator, cross_project_id, country,
        passwd_hash, total_credit, expavg_credit, expavg_time, teamid, project_prefs, global_prefs)
    SELECT @n + seq, @now - seq, concat('v', seq, '@example.org'), concat('Volunteer ', seq),
        md5(seq), md5(-seq), 'Peru', concat('$2y$10$', left(sha2(seq, 256), 53)), seq * 1.5,
        seq % 100, @now - seq, if(seq % 4, 0, @n + 1 + seq % {teams}),
        concat('<project_preferences><resource_share>', seq % 200, '</resource_share>',
            '<project_specific><max_jobs>0</max_jobs></project_specific></project_preferences>'),
        if(seq % 3, NULL, concat('<global_preferences><mod_time>', @now - seq, '</mod_time>',
            '<run_if_user_active/><max_ncpus_pct>', seq % 100, '</max_ncpus_pct><start_hour>',
            seq % 13, '</start_hour><disk_max_used_gb>', seq % 7, '</disk_max_used_gb>',
            '</global_preferences>'))
    FROM seq_1_to_{size};
    INSERT INTO consent (userid, consent_type_id, consent_time, consent_flag)
    SELECT @n + seq, 1, @now - seq, 1 FROM seq_1_to_{size};
    INSERT INTO host (id, create_time, userid, rpc_seqno, rpc_time, total_credit, expavg_credit,
        expavg_time, domain_name, on_frac, active_frac, p_ncpus, p_vendor, p_model, p_fpops,
        os_name, os_version, m_nbytes, d_free, host_cpid)
    SELECT @n + seq, @now - seq, @n + seq, seq % 999, @now - seq, seq * 1.25, seq % 50, @now - seq,
        concat('host', seq), 0.9, 0.9, 8, 'GenuineIntel', 'Intel(R) Core(TM) i7-9700 CPU', 4e9,
        'Microsoft Windows 11', 'Professional x64 Edition', 16e9, 1e11, md5(seq * 3)
    FROM seq_1_to_{size};
    INSERT INTO host_app_version (host_id, app_version_id, pfc_n, pfc_avg, et_n, et_avg)
    SELECT @n + seq, (SELECT min(id) FROM app_version), 20, 1.5, 20, 3e-10
    FROM seq_1_to_{size}_step_2;
    INSERT INTO workunit (id, name, appid, xml_doc, rsc_fpops_est, rsc_memory_bound, rsc_disk_bound,
        delay_bound, min_quorum, result_template_file)
    SELECT @n + seq, concat('job', seq), appid, xml_doc, rsc_fpops_est, rsc_memory_bound,
        rsc_disk_bound, delay_bound, min_quorum, result_template_file
    FROM (SELECT * FROM workunit LIMIT 1) model, seq_1_to_{size};
    INSERT INTO result (id, workunitid, name, xml_doc_in, server_state, hostid, userid, sent_time,
        report_deadline, appid, app_version_id, flops_estimate)
    SELECT @n + seq, @n + seq, concat('job', seq, '_0'),
        replace(xml_doc_in, name, concat('job', seq, '_0')), 4, @n + 1 + seq * 7919 % {size},
        @n + 1 + seq * 7919 % {size}, @now - 3600, @now + 86400, appid,
        (SELECT min(id) FROM app_version), 4e9
    FROM (SELECT * FROM result LIMIT 1) model, seq_1_to_{size}
"""


async def fill(project: Path, size: int) -> None:
    import asyncmy

    # It would warn of every column that is left to its implicit default.
    logging.getLogger("asyncmy").setLevel(logging.ERROR)
    address = address_of(read_config(project, []), None)
    async with await asyncmy.connect(**address, autocommit=True) as connection:
        for statement in _FILLING.format(size=size, teams=max(1, size // 50)).split(";\n"):
            await connection.cursor().execute(statement)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument("--size", type=int, default=1_000_000, help="0 adds nothing")
    args = parser.parse_args()
    if args.size:
        asyncio.run(fill(args.project, args.size))
    with tempfile.TemporaryDirectory(prefix="minga-bench-") as folder:
        command = [sys.executable, "-m", "minga", "import-boinc", args.project, "--into", folder]
        started = time.perf_counter()
        report = json.loads(subprocess.check_output([*command, "--json"]))
        seconds = time.perf_counter() - started
        memory = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        for what, amount in report["amounts"].items():
            print(f"{what:18}{amount['in_boinc']:20,.0f}{amount['in_minga']:20,.0f}")
        print(f"{seconds:.0f} s, and {memory / MB:.0f} MB in the largest process", flush=True)
        subprocess.run([*command[:3], "check"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    sys.exit("over the target" if seconds > MAX_SECONDS or memory > MAX_MEMORY else 0)


if __name__ == "__main__":
    main()
