"""Minga's commands and stock clients, as real processes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bench.neighbours import running
from minga.settings import Limits

MINGA = [sys.executable, "-m", "minga"]
NO_LIMITS = {f"MINGA_LIMITS__{name.upper()}": "0" for name in Limits.model_fields}


def require(is_present, reason):
    if not is_present:
        (pytest.fail if os.environ.get("REQUIRE_ALL_TESTS") else pytest.skip)(reason)


def require_program(program, package):
    require(shutil.which(program), f"needs {program}: sudo apt-get install {package}")


def workers(up):
    children = Path(f"/proc/{up.pid}/task/{up.pid}/children").read_text().split()
    return [
        int(pid) for pid in children if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()
    ]


class Commands:
    """`minga`, run for one project. `prefix` goes before every command."""

    def __init__(self, folder, prefix=(), **environment):
        self.folder = folder
        self.prefix = list(prefix)
        self.environment = os.environ | {"MINGA_PROJECT": str(folder)} | environment

    def attempt(self, *arguments, **options):
        command = [*self.prefix, *MINGA, *map(str, arguments)]
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=120, **options
        )

    def __call__(self, *arguments, **options):
        outcome = self.attempt(*arguments, **options)
        assert outcome.returncode == 0, outcome.stdout + outcome.stderr
        return outcome.stdout

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def error(self, *arguments):
        """The one line that a failing command prints."""
        outcome = self.attempt(*arguments)
        assert outcome.returncode == 1, outcome.stdout + outcome.stderr
        [line] = outcome.stderr.splitlines()
        assert line.startswith("error: ")
        return line

    def up(self, *arguments, environment=None, **options):
        command = [*self.prefix, *MINGA, "up", *arguments]
        return running(command, env=self.environment | (environment or {}), **options)
