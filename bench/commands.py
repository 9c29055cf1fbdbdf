"""Times every command and API call on a project of any size, once each. Linux only.

The server side runs on CPU 0, and each command on CPU 1. Times include the command's start.
"""

import argparse
import os
import shlex
import sys
from collections.abc import Iterator

from typer.main import get_command

from bench.bulk import minga
from bench.calls import Calls
from bench.large_project import BATCHES, fill
from bench.serving import LOAD_CPU, Served, serving, wait_for_quiet
from minga.cli.main import cli
from minga.duties.catalogue import DUTIES
from minga.simulation.messages import Machine
from minga.units import MB

MAX_COMMAND_SECONDS = 2.0
QUICK = """
    --version; status; status batch-1; failures batch-1; job job2; why job job{waiting_job};
    why host 77; why credit job2; backlog load; duties; alarms; doctor; plan-class add plans.xml;
    plan-class list; app list; app versions; recall list; submitter list; token list; report time;
    report efficiency; report memory; report estimates; report versions; report credit;
    report usage; app new words; app try words words/sample.txt; app add words; app beta words 1.0;
    app promote words 1.0; submit words words/sample.txt --batch few; stage-file words/sample.txt;
    create-work --appname words sample.txt; cancel few; watch few; fetch few results;
    app deprecate words 1.0; key rotate; trickle job_j{running_job}_0 Hello; pause batch-1;
    resume batch-1; set batch batch-1 weight=2; set job job{waiting_job} priority=1;
    set host 77 venue=work; set app load weight=2; set volunteer v77@example.org team=Andes;
    set preferences v77@example.org max_cpus=4; host trust 77; host untrust 77; host reset 77;
    submitter add v77@example.org --app load; token create v77@example.org; token revoke 2;
    password-link v77@example.org; submitter remove v77@example.org; recall host 77 --dry-run;
    recall host 77; recall lift 1; recall volunteer v77@example.org --dry-run; export batch-7 7.csv;
    retry batch-7; cancel batch-{last_batch}; retire batch-8; maintenance on
"""
LONG = f"""
    init new --url http://127.0.0.1:8000/; simulate; maintenance off; host list;
    export batch-1 1.csv; recall host 1 --dry-run; recall gpu '{Machine().gpu_model}' --dry-run;
    recall version load/1.0 --dry-run; retry batch-1; cancel batch-1; retire batch-1;
    {"".join(f"run {duty};" for duty in DUTIES)} check; backup backup; restore backup restored
"""
"""Most of these read or rewrite a large share of the project."""
ELSEWHERE = ("up", "demo", "import-boinc")
"""The first two never end, and `bench.moving` times the last."""
FINDING_FAULT = ("doctor", "check", "watch few", "fetch few results")
"""With this project, whose rows are made up and whose duties do not run."""


def command_names(group: object, path: str = "") -> Iterator[str]:
    for name, command in getattr(group, "commands", {}).items():
        yield from list(command_names(command, f"{path}{name} ")) or [f"{path}{name}"]


def time_commands(served: Served, commands: str) -> list[str]:
    """Return those that are too slow to be called quick."""
    slow = []
    for command in map(str.strip, commands.split(";")):
        seconds, memory = minga(
            served, *shlex.split(command), must_succeed=command not in FINDING_FAULT
        )
        print(f"{command:50}{seconds:7.2f} s {memory / MB:5.0f} MB", flush=True)
        slow += [command] * (seconds > MAX_COMMAND_SECONDS)
    return slow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=1_000_000, help="with 10 tasks for each")
    hosts = parser.parse_args().hosts
    names = {"waiting_job": 6 * hosts, "running_job": 5 * hosts - 2, "last_batch": BATCHES}
    os.sched_setaffinity(0, {LOAD_CPU})
    with serving() as served:
        fill(served, hosts)
        plans = "<plan_classes><plan_class><name>plain</name></plan_class></plan_classes>"
        (served.scratch / "plans.xml").write_text(plans)
        minga(served, "run", "figures")
        wait_for_quiet()
        (calls := Calls(served, hosts)).read()
        missed = time_commands(served, QUICK.format(**names))
        calls.write()
        missed += calls.misses()
        time_commands(served, LONG)
    timed = [f"{each.strip()} " for each in (*f"{QUICK};{LONG}".split(";"), *ELSEWHERE)]
    missed += [
        f"{name} was not timed"
        for name in command_names(get_command(cli))
        if not any(each.startswith(f"{name} ") for each in timed)
    ]
    sys.exit(f"over the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
