import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bench.neighbours import eventually
from minga import MingaError
from minga.simulation.messages import write_upload
from tests.support.processes import Commands
from tests.support.server import LARGE, compute, finish

OTHER = LARGE.upper()


def tidy(server, days):
    server.run("purge", days_later=days), server.run("files", days_later=days + 1)


def held(server):
    return {path.read_bytes() for path in server.blobs()}


def test_accepted_outputs_stay_for_ever_and_losing_ones_for_a_week(server):
    batch = server.submit()
    for output in (OTHER, LARGE, LARGE):
        compute(server.client(), output), server.run("credit")
    tidy(server, 5)
    assert held(server) == {LARGE, OTHER}
    tidy(server, 3000)
    assert held(server) == {LARGE}
    assert next(batch.ended()).output("out").read_bytes() == LARGE

    server.project.recall("host", 2), server.run("credit")
    assert server.states() == ["unused", "recalled", "returned"]
    compute(server.client(), OTHER), server.run("credit")
    compute(server.client(), OTHER), server.run("credit"), tidy(server, 3000)
    assert held(server) == {LARGE, OTHER}


def test_retiring_deletes_what_only_that_batch_needs_and_keeps_its_totals(server, tmp_path):
    (shared := tmp_path / "shared").write_bytes(LARGE * 2)
    (own := tmp_path / "own").write_bytes(LARGE * 3)
    old = server.project.submit("upper", [{"in": shared}, {"in": own}], batch="old")
    laptop = server.client(server.admin.weak_key)
    server.project.set("volunteer", 1, {"team": "Andes"})
    compute(laptop, LARGE, peaks=(300, 0, 100))
    with pytest.raises(MingaError, match="2 open jobs; use `minga cancel`"):
        old.retire()
    compute(laptop, OTHER)
    new = server.project.submit("upper", [{"in": shared}], batch="new")
    compute(laptop, LARGE), server.run("credit")

    def figures():
        totals = [app.total for app in server.project.credit_report().apps]
        return server.counts(), server.project.usage(), totals, laptop.call()["host_total_credit"]

    before = figures()
    assert "2 jobs" in Commands(server.folder.root)("retire", "old")
    assert server.run("purge", "files") == [2, 0]
    tidy(server, 0)
    assert (held(server), figures(), server.violations()) == ({LARGE * 2, LARGE}, before, {})
    assert server.sql("SELECT count(*) FROM tasks") == [(1,)]
    with pytest.raises(MingaError, match="has been retired"):
        old.fetch(tmp_path / "out")
    with pytest.raises(MingaError, match="has been retired"):
        server.submit(batch="old")
    new.retire(), tidy(server, 0)
    assert held(server) == set()


def test_an_expiry_takes_each_job_in_its_turn_and_waits_for_stragglers(server, tmp_path):
    batch = server.submit(3)
    server.project.set("batch", "b", {"expire_after": "2 days"})
    straggler = server.client()
    straggler.call(cpu=1)
    compute(server.client(server.admin.weak_key), tasks=2), server.run("credit")
    assert server.run("purge", days_later=1) == [0]
    assert server.run("purge", days_later=2.5) == [1]
    assert "Expired, and gone from the server: 1 job" in Commands(server.folder.root)(
        "fetch", "b", tmp_path / "out"
    )
    finish(straggler), straggler.call(), server.run("credit"), tidy(server, 2.5)
    assert float(straggler.call()["host_total_credit"]) > 0
    assert (list(batch.ended()), server.counts()) == ([], {"done": 2, "waiting": 1})
    assert straggler.download(straggler.call(cpu=1).tasks[0].inputs[0]) == b"hello"


def test_a_broadcast_holds_its_inputs_until_it_is_cancelled(server, tmp_path):
    (source := tmp_path / "in").write_bytes(LARGE)
    batch = server.project.submit("upper", [{"in": source}], batch="b", broadcast=True)
    server.project.set("batch", "b", {"expire_after": 1})
    compute(server.client()), server.run("credit"), tidy(server, 2)
    assert (held(server), server.violations()) == ({LARGE}, {})
    batch.cancel(), tidy(server, 0)
    assert held(server) == set()


def test_replaced_uploads_unclaimed_files_and_abandoned_partials_go(server, tmp_path):
    server.submit()
    [task] = server.client().call(cpu=1).tasks
    for content in (OTHER, LARGE):
        server.http.post("file_upload_handler", content=write_upload(task.outputs[0], content))
    (source := tmp_path / "unclaimed").write_bytes(LARGE * 2)
    with pytest.raises(MingaError):
        server.project.submit("upper", [{"in": source, "memory": "much"}])
    incoming = server.folder.files / "incoming"
    for name, age in (("fresh", 3600), ("abandoned", 3 * 86400)):
        (incoming / name).touch()
        os.utime(incoming / name, (time.time() - age,) * 2)
    server.run("files")
    assert (held(server), [p.name for p in incoming.iterdir()]) == ({LARGE, LARGE * 2}, ["fresh"])
    server.run("files", days_later=1.1)
    assert held(server) == {LARGE}


def test_a_file_that_comes_back_while_it_is_deleted_is_never_lost(start_server):
    server = start_server(settings="delete_after = 0")
    server.add_app()
    laptop, is_done = server.client(server.admin.weak_key), False

    def keep_deleting():
        while not is_done:
            server.run("purge", "files")

    def has_uploaded():
        try:
            finish(laptop, LARGE)
        except MingaError as error:
            assert "is being deleted" in str(error)
        return not laptop.held

    with ThreadPoolExecutor() as pool:
        deleters = [pool.submit(keep_deleting) for _ in range(2)]
        try:
            for number in range(15):
                batch = server.submit(batch=f"b{number}")
                laptop.call(cpu=1)
                eventually(has_uploaded)
                laptop.call(), server.run("credit")
                assert next(batch.ended()).output("out").read_bytes() == LARGE
                batch.retire()
        finally:
            is_done = True
        for deleter in deleters:
            deleter.result()


def test_each_duty_shows_its_last_run_backlog_and_error(server):
    def duty(name):
        return next(each for each in server.project.duties() if each.name == name)

    server.submit(), compute(server.client())
    assert (duty("credit").ran_at, duty("credit").is_late, duty("credit").backlog) == (
        None,
        True,
        1,
    )
    server.run("credit")
    assert (duty("credit").is_late, duty("credit").backlog) == (False, 0)
    server.sql("ALTER TABLE project ADD CONSTRAINT broken CHECK (false) NOT VALID")
    minga = Commands(server.folder.root)
    assert "broken" in minga.error("run", "census")
    assert "broken" in next(line for line in minga("duties").splitlines() if "census" in line)


def test_tallies_are_forgotten_a_year_after_a_batch_with_no_jobs_left(server):
    old = server.submit(batch="old")
    server.submit(batch="kept")
    compute(server.client(server.admin.weak_key), tasks=2), server.run("credit")
    old.retire(), server.run("purge")
    usage, batches = server.project.usage(), "SELECT batch_id FROM tallies ORDER BY 1"
    server.run("history", days_later=360)
    assert server.sql(batches) == [(1,), (2,)]
    server.run("history", days_later=370)
    assert (server.sql(batches), server.project.usage()) == ([(2,)], usage)
