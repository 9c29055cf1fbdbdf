import asyncio
import gc
import os
import shutil
import tempfile
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import asyncpg
import pytest
from hypothesis import settings

from minga.db.cluster import ROLE, Cluster, socket_folder
from minga.db.engine import open_engine
from minga.db.migrate import migrate
from minga.logs import configure_logs
from minga.project_folder import ProjectFolder
from minga.settings import Settings

pytest.register_assert_rewrite("tests.support")

from tests.support.old_project import mariadb  # noqa: E402
from tests.support.processes import require_program  # noqa: E402
from tests.support.server import Server  # noqa: E402
from tests.support.stock_client import World  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100
)
settings.load_profile("seeded")

gc.set_threshold(20_000)

POSTGRES_BIN = os.environ.get("MINGA_POSTGRES_BIN")


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    configure_logs()
    for name in list(os.environ):
        if name.startswith("MINGA_") and name != "MINGA_POSTGRES_BIN":
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def new_database():
    """Makes databases, empty or "migrated", in one real cluster, and returns their URLs."""
    root = Path(tempfile.mkdtemp(prefix="minga-tests-"))
    cluster = Cluster(root / "db", Path(POSTGRES_BIN) if POSTGRES_BIN else None)
    cluster.create()
    with (root / "db/data/postgresql.conf").open("a") as conf:
        conf.write("fsync = off\nautovacuum = off\nshared_buffers = 64MB\n")
    host, numbers = socket_folder(root / "db"), count()

    async def create(name, template):
        connection = await asyncpg.connect(host=host, user=ROLE, database="postgres")
        await connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        await connection.close()
        return f"postgresql://{ROLE}@/{name}?host={host}"

    async def make_template():
        url = await create("migrated", "template1")
        folder = ProjectFolder(root)
        folder.settings = Settings(name="x", url="http://127.0.0.1/", database_url=url)
        async with open_engine(folder) as engine:
            await migrate(engine)

    def new(template="template1"):
        return asyncio.run(create(f"test{next(numbers)}", template))

    with cluster.running():
        asyncio.run(make_template())
        yield new
    shutil.rmtree(root)


@pytest.fixture
def start_server(new_database, tmp_path):
    """Starts a project in this process, with no duties running. It must pass `check` at the end."""
    with ExitStack() as stack:

        def start(**options):
            folder = Path(tempfile.mkdtemp(dir=tmp_path))
            return stack.enter_context(Server(folder, new_database("migrated"), **options))

        yield start


@pytest.fixture
def server(start_server):
    """A project with the app `upper`, and no limits."""
    server = start_server()
    server.add_app()
    return server


@pytest.fixture(scope="session")
def mariadb_socket():
    with (
        tempfile.TemporaryDirectory(prefix="minga-tests-") as folder,
        mariadb(Path(folder)) as socket,
    ):
        yield socket


@pytest.fixture
def world(tmp_path, new_database):
    require_program("boinc", "boinc-client")
    with ExitStack() as stack:
        yield lambda **environment: World(stack, tmp_path, new_database(), **environment)


def pytest_collection_modifyitems(items):
    """Stock clients mostly wait, so their tests are spread among those that compute."""
    waiting = [item for item in items if "world" in item.fixturenames]
    rest = [item for item in items if item not in waiting]
    for number, item in enumerate(waiting):
        rest.insert(number * len(rest) // len(waiting), item)
    items[:] = rest
