import pytest

from tests.support.processes import Commands
from tests.support.server import LARGE, compute

DAMAGE = {
    "DELETE FROM queue": "every open job is queued",
    "UPDATE queue SET lane_id = 99": "only open jobs are queued",
    "UPDATE queue SET attempts = 0": "no task's name can be given out again",
    "UPDATE tasks SET host_id = 99": "every task has a version",
    "UPDATE hosts SET running_since = NULL": "every running task counts",
    "UPDATE tasks SET reported_at = NULL": "every report is kept",
    "DELETE FROM outputs WHERE attempt = 0": "every finished job has a valid accepted task",
    "UPDATE outputs SET file_id = 1 WHERE attempt = 1": "tasks judged by their bytes",
    "DELETE FROM grants WHERE attempt = 1": "each valid task is credited once",
    "UPDATE grants SET credit = credit + attempt": "a job's valid tasks have equal credit",
    "UPDATE credit_totals SET total = 9 WHERE owner = 'host'": "hosts' credit adds up",
    "DELETE FROM credit_totals WHERE owner = 'volunteer'": "volunteers' credit adds up",
    "UPDATE batches SET done = 0": "batches count their jobs",
    "UPDATE tasks SET is_summed = false": "every judged report is in its batch's usage",
    "DELETE FROM usage": "batches' usage adds up",
    "UPDATE usage SET tasks = 3": "batches' usage adds up",
    "UPDATE usage SET credit = 2 * credit": "batches' usage adds up",
    "UPDATE jobs SET input_ids = '{99}'": "every job's inputs",
    "UPDATE inputs SET uses = 1": "every job's inputs",
    "INSERT INTO files (sha256, md5, size) VALUES ('abc', '', 0)": "every file is needed",
    "UPDATE files SET content = 'x'": "every file on record",
    "UPDATE files SET size = size + 1": "every file on record",
}


@pytest.fixture
def busy(server):
    server.submit(3)
    compute(server.client(), LARGE), compute(server.client(), LARGE), server.run("credit")
    server.client().call(cpu=1)
    assert server.violations() == {}
    server.is_sound = False
    return server


@pytest.mark.parametrize(("damage", "invariant"), DAMAGE.items())
def test_each_kind_of_damage_is_found(busy, damage, invariant):
    busy.sql(damage)
    assert any(broken.startswith(invariant) for broken in busy.violations())


def test_the_command_fails_and_names_a_changed_file(busy):
    minga = Commands(busy.folder.root)
    assert minga.json("check")["ok"]
    blob = next(path for path in busy.folder.files.rglob("*") if path.is_file())
    blob.write_bytes(blob.read_bytes().swapcase())
    outcome = minga.attempt("check")
    assert (outcome.returncode, outcome.stdout.count("FAIL")) == (1, 1)
    assert str(blob) in outcome.stdout
