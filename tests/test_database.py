import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import asyncpg
from alembic import command

from bench.neighbours import eventually, free_port
from minga.db.engine import is_outage
from minga.db.migrate import alembic_config
from minga.db.tables import metadata
from minga.project_folder import ProjectFolder
from tests.support.processes import Commands, require
from tests.support.stock_client import loopback_only

DEFINITIONS = """
    SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename <> 'alembic_version'
    UNION ALL SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint
        WHERE connamespace = 'public'::regnamespace AND conname NOT LIKE 'alembic%'
    UNION ALL SELECT format('%s %s %s', enumtypid::regtype, enumsortorder, enumlabel) FROM pg_enum
    UNION ALL SELECT sequencename FROM pg_sequences
    ORDER BY 1
"""


def test_the_migrations_make_exactly_the_tables(server):
    def on_a_connection(work):
        async def run(engine):
            async with engine.begin() as connection:
                await connection.run_sync(work)

        server.with_engine(run)

    on_a_connection(lambda connection: command.check(alembic_config(connection)))
    # Alembic compares neither index predicates, check constraints nor enum labels.
    migrated = server.sql(DEFINITIONS)
    on_a_connection(metadata.drop_all)
    on_a_connection(metadata.create_all)
    assert server.sql(DEFINITIONS) == migrated


def postmaster(minga):
    path = ProjectFolder(minga.folder).database / "data/postmaster.pid"
    return int(path.read_text().split()[0]) if path.exists() else None


def is_serving(minga):
    return minga.attempt("status").returncode == 0


def test_the_private_cluster_is_shared_restarted_and_stopped(tmp_path):
    closed = tmp_path / "closed"
    closed.mkdir(mode=0o700)
    minga = Commands(closed / ("long path " * 20).strip())
    minga("init", minga.folder, "--url", f"http://127.0.0.1:{free_port()}")
    assert postmaster(minga) is None
    minga("check")
    assert postmaster(minga) is None

    with minga.up() as up:
        eventually(lambda: is_serving(minga))
        first = postmaster(minga)
        minga("run", "scales")
        assert postmaster(minga) == first

        os.kill(first, signal.SIGQUIT)
        eventually(lambda: postmaster(minga) not in (None, first) and is_serving(minga))
    assert (up.returncode, postmaster(minga)) == (0, None)
    Commands(shutil.copytree(minga.folder, closed / "backup"))("check")
    assert stat.S_IMODE(closed.stat().st_mode) == 0o700
    for private in ("keys", "files", "database", "minga.toml"):
        assert (minga.folder / private).stat().st_mode & 0o077 == 0


def test_a_killed_server_leaves_no_worker_and_the_next_takes_over_its_cluster(tmp_path):
    minga = Commands(tmp_path / "project")
    minga("init", minga.folder, "--url", f"http://127.0.0.1:{free_port()}")
    with minga.up(stderr=subprocess.PIPE) as up:
        eventually(lambda: is_serving(minga))
        assert "cannot listen on 127.0.0.1" in minga.error("up")
        up.kill()
        # Every worker holds this pipe open.
        up.stderr.read()
    with minga.up():
        eventually(lambda: is_serving(minga))
    assert postmaster(minga) is None


def test_a_failed_init_says_why_and_can_be_repeated(tmp_path):
    arguments = ("init", tmp_path / "project", "--url", "http://127.0.0.1:8000")
    assert "set postgres_bin" in Commands(tmp_path, MINGA_POSTGRES_BIN="/nowhere").error(*arguments)
    unreachable = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db"
    message = Commands(tmp_path).error(*arguments, "--database-url", unreachable)
    assert "cannot use the database" in message
    assert "hunter2" not in message
    assert "boinccmd --project_attach http://127.0.0.1:8000/ 1_" in Commands(tmp_path)(*arguments)
    assert "holds a project already" in Commands(tmp_path).error(*arguments)
    assert Path(tmp_path / "project/keys/admin.token").exists()


def test_a_connection_that_closes_while_it_is_set_up_is_an_outage():
    assert is_outage(asyncpg.InterfaceError("connection is closed"))
    assert not is_outage(asyncpg.InterfaceError("the server expects 2 arguments"))


def test_a_database_whose_machine_goes_silent_is_given_up(new_database):
    script = Path(__file__).parent / "support/silent_database.py"
    with loopback_only() as prefix:
        require(prefix, "needs a network namespace")
        command = [
            *prefix,
            sys.executable,
            script,
            new_database(),
            Path("/proc/self/ns/net").readlink(),
        ]
        outcome = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert outcome.stdout == "[True, True, True]\n", outcome.stderr
