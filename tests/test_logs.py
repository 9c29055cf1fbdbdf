import json
import sys
from contextlib import suppress
from pathlib import Path

from minga import logs
from minga.logs import configure_logs, log
from tests.support.processes import require


def test_repeats_of_a_warning_are_counted(capsys, monkeypatch):
    configure_logs("json")
    for now, cause in [(1, "a"), (2, "a"), (3, "b"), (4, "a"), (12, "a")]:
        monkeypatch.setattr(logs, "monotonic", lambda now=now: now)
        log.warning("put off", cause=cause)
    lines = map(json.loads, capsys.readouterr().err.splitlines())
    assert [(line["cause"], line.get("repeats_left_out")) for line in lines] == [
        ("a", None),
        ("b", None),
        ("a", 2),
    ]


def test_a_full_disk_loses_the_line_and_nothing_else(monkeypatch):
    require(Path("/dev/full").exists(), "needs /dev/full")
    has_gone_on = False
    with suppress(OSError), Path("/dev/full").open("w", buffering=1) as full:
        monkeypatch.setattr(sys, "stderr", full)
        configure_logs()
        log.error("a process died")
        has_gone_on = True
    assert has_gone_on
