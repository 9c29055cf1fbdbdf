from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import Commands
from tests.support.server import LARGE, finish

TOML = '[generator]\nfunction = "work.py:jobs"\ncushion = 10\nbatch = "b"'
COUNTING = """
    from itertools import count

    def jobs(start):
        for number in count(start):
            yield {"name": f"n{number}", "args": [number], "in": b"%d" % number}
"""


def generator_error(server):
    return next(duty.set_aside_for for duty in server.project.duties() if duty.name == "generate")


def test_the_cushion_is_topped_up_and_never_overfilled(server):
    server.add_app(toml=TOML, code={"work.py": COUNTING})
    server.submit(4, batch="by hand")
    with ThreadPoolExecutor() as pool:
        assert sum(made for [made] in pool.map(server.run, ["generate"] * 4)) == 6
    assert server.run("generate") == [0]

    server.project.batch("by hand").cancel()
    laptop = server.client(server.admin.weak_key, cpus=3)
    tasks = laptop.call(cpu=3).tasks
    assert [laptop.download(task.inputs[0]) for task in tasks] == [b"0", b"1", b"2"]
    assert server.run("generate") == [7]
    assert server.project.job("n12").command_line == "12"


@pytest.mark.parametrize("lag", ["reports", "deadlines"])
def test_jobs_that_lagging_duties_may_yet_requeue_cause_no_more(server, lag):
    server.add_app(toml=TOML, code={"work.py": COUNTING})
    server.run("generate")
    laptop = server.client(server.admin.weak_key, cpus=10)
    laptop.call(cpu=10)
    if lag == "reports":
        finish(laptop, None, state=3, exit_status=1), laptop.call()
    else:
        server.age_tasks(10 * 86400)
    assert server.run("generate") == [0]
    backlog = server.project.backlog("upper")
    assert (backlog.waiting_jobs, backlog.unsettled_jobs) == (0, 10)
    assert backlog.earliest_transition < backlog.now

    assert server.run("deadlines", "credit", "generate")[2] == 0
    shown = Commands(server.folder.root).json("backlog", "upper")
    assert (shown["waiting_jobs"], shown["unsent_tasks"]) == (10, 20)
    assert shown["earliest_transition"] is None


def test_a_finite_generator_may_reuse_one_path_and_ends(server):
    code = f"""
        from pathlib import Path

        def jobs(start):
            for number in range(start, 3):
                Path("next").write_bytes({LARGE!r} * number)
                yield {{"in": Path("next")}}
    """
    server.add_app(toml=TOML, code={"work.py": code})
    assert server.run("generate", "generate") == [3, 0]
    laptop = server.client(server.admin.weak_key, cpus=3)
    inputs = [laptop.download(task.inputs[0]) for task in laptop.call(cpu=3).tasks]
    assert inputs == [b"", LARGE, LARGE * 2]


def test_cancelling_its_batch_stops_a_generator(server):
    server.add_app(toml=TOML, code={"work.py": COUNTING})
    server.run("generate"), server.project.batch("b").cancel()
    assert server.run("generate") == [0]
    assert "was cancelled" in generator_error(server)
    server.add_app(toml=TOML.replace('"b"', '"c"'), code={"work.py": COUNTING})
    assert (server.run("generate"), generator_error(server)) == ([10], None)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("yield {'in': b''}; 1 / 0", "ZeroDivisionError"),
        ("yield 7", "must yield mappings"),
        ("yield {'in': b'', 'memroy': 1}", "job 0: 'memroy' is not an input or a setting"),
        ("yield {'in': 'missing.txt'}", "missing.txt"),
        ("yield {}", "no file is given"),
        ("return [{'name': 'a', 'in': b''}] * 2", "two jobs named 'a'"),
    ],
)
def test_a_faulty_generator_is_shown_and_adds_nothing(server, body, cause):
    server.add_app(toml=TOML, code={"work.py": f"def jobs(start): {body}"})
    assert (server.run("generate"), server.counts()) == ([0], {})
    assert cause in generator_error(server)
