"""Debian's BOINC client, set up to contact nothing but the project under test."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from bench.neighbours import eventually, free_port, running
from tests.support.processes import Commands, require

CARDS = Path(__file__).parents[1] / "captures" / "coproc_info_nvidia_amd.xml"
AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]
CONFIG = """<cc_config><log_flags><sched_op_debug>1</sched_op_debug></log_flags><options>
<no_info_fetch>1</no_info_fetch>
<dont_contact_ref_site>1</dont_contact_ref_site>
<skip_cpu_benchmarks>1</skip_cpu_benchmarks>
<report_results_immediately>1</report_results_immediately>
<allow_multiple_clients>1</allow_multiple_clients>
<no_priority_change>1</no_priority_change>
<start_delay>0</start_delay>
<ncpus>2</ncpus>
</options></cc_config>
"""
PREFERENCES = """<global_preferences>
<run_if_user_active>1</run_if_user_active>
<run_gpu_if_user_active>1</run_gpu_if_user_active>
<run_on_batteries>1</run_on_batteries>
<suspend_cpu_usage>0</suspend_cpu_usage>
<leave_apps_in_memory>1</leave_apps_in_memory>
<disk_min_free_gb>0.1</disk_min_free_gb>
<disk_max_used_pct>100</disk_max_used_pct>
</global_preferences>
"""
LOOPBACK_UP = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
print("up", flush=True)
sys.stdin.read()
"""


def _can_unshare(*what):
    command = ["unshare", *AS_ROOT, *what, "true"]
    return shutil.which("unshare") and subprocess.run(command, capture_output=True).returncode == 0


@contextmanager
def loopback_only():
    """Yields a prefix that runs a command in a network with nothing else in it, where allowed."""
    if not _can_unshare("--net"):
        yield []
        return
    holder = ["unshare", *AS_ROOT, "--net", sys.executable, "-c", LOOPBACK_UP]
    with running(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        user = ["--user", "--preserve-credentials"] if AS_ROOT else []
        yield [shutil.which("nsenter"), f"--target={process.pid}", "--net", *user]


class StockClient:
    def __init__(self, folder, prefix, url):
        self.folder, self.prefix, self.url, self.port = folder, prefix, url, free_port()
        # Newer clients start Docker or Podman if they find one on their PATH.
        self.tools = folder / "tools"
        self.tools.mkdir(parents=True)
        (self.tools / "python3").symlink_to(os.path.realpath(sys.executable))
        for tool in ("tr", "sleep", "mount", "sh"):
            (self.tools / tool).symlink_to(shutil.which(tool))
        (folder / "cc_config.xml").write_text(CONFIG)
        (folder / "global_prefs_override.xml").write_text(PREFERENCES)
        (folder / "gui_rpc_auth.cfg").write_text("password")

    @contextmanager
    def running(self, with_cards=False):
        command = [shutil.which("boinc"), "--dir", self.folder, "--no_info_fetch"]
        command += ["--gui_rpc_port", self.port]
        command += ["--sched_retry_delay_min", 1, "--sched_retry_delay_max", 2]
        if with_cards:
            require(_can_unshare("--mount"), "needs a mount namespace, to declare GPUs")
            # The client believes this file when it can neither delete nor rewrite it.
            declared = self.folder / "coproc_info.xml"
            declared.touch()
            script = 'mount --bind -o ro "$0" "$1" && shift && exec "$@"'
            unshare = [shutil.which("unshare"), *AS_ROOT, "--mount"]
            command = [*unshare, "sh", "-c", script, CARDS, declared, *command]
        with (
            (self.folder / "log").open("w") as log,
            running(
                [*self.prefix, *command],
                may_linger=True,
                stdout=log,
                stderr=log,
                env={"PATH": str(self.tools)},
            ),
        ):
            try:
                eventually(lambda: "Initialization completed" in self.log, 60)
                yield self
            finally:
                print(self.log)

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def command(self, *arguments):
        boinccmd = ["boinccmd", "--host", f"127.0.0.1:{self.port}", "--passwd", "password"]
        return subprocess.run(
            [*self.prefix, *boinccmd, *arguments], capture_output=True, text=True, timeout=60
        ).stdout

    def sign_up_and_attach(self, name):
        answer = self.command(
            "--create_account", self.url, f"{name}@example.org", "secret123", name
        )
        self.attach(re.search(r"account key: (\w+)", answer)[1])

    def attach(self, key):
        self.command("--project_attach", self.url, key)

    def update(self):
        self.command("--project", self.url, "update")

    def tasks(self):
        return re.findall(r"^   name: (\S+)", self.command("--get_tasks"), re.MULTILINE)

    def figure(self, name):
        """Of its first task."""
        found = re.search(rf"{name}: (\S+)", self.command("--get_tasks"))
        return float(found[1]) if found else 0

    def credit(self):
        return float(
            re.search(r"user_total_credit: (\S+)", self.command("--get_project_status"))[1]
        )


class World:
    """`minga up` and its clients, in a network of their own."""

    def __init__(self, stack, folder, database_url, url=None, **environment):
        self.stack, self.folder = stack, folder
        self.prefix = stack.enter_context(loopback_only())
        self.url = url or f"http://127.0.0.1:{free_port()}/gaps/"
        self.minga = Commands(
            folder / "project", self.prefix, MINGA_LIMITS__REQUEST_INTERVAL="1", **environment
        )
        self.admin = self.minga.json(
            "init", self.minga.folder, "--url", self.url, "--database-url", database_url
        )
        stack.enter_context(self.minga.up())
        eventually(lambda: self.minga.attempt("status").returncode == 0)

    def client(self, name, **options):
        client = StockClient(self.folder / name, self.prefix, self.url)
        return self.stack.enter_context(client.running(**options))

    def submit(self, rows):
        (self.folder / "in.txt").write_text("hello\n")
        table = "name,in,args\n" + "".join(f"{name},in.txt,{args}\n" for name, args in rows)
        (self.folder / "jobs.csv").write_text(table)
        self.minga("submit", "upper", "--table", self.folder / "jobs.csv", "--batch", "b")
