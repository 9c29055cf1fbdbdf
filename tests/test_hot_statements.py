"""What a scheduler call costs the database, whatever the size of the call or of the project."""

import json

import pytest
from sqlalchemy import Engine, event

from tests.support.server import finish

GROWING_TABLES = {
    "tasks",
    "queue",
    "jobs",
    "hosts",
    "outputs",
    "files",
    "grants",
    "track_records",
    "tallies",
    "estimates",
    "routes",
}


@pytest.fixture
def statements():
    recorded = []

    def record(_connection, _cursor, statement, parameters, *_):
        recorded.append((statement, parameters))

    event.listen(Engine, "before_cursor_execute", record)
    yield recorded
    event.remove(Engine, "before_cursor_execute", record)


@pytest.mark.parametrize("tasks", [1, 50])
def test_a_call_takes_four_statements(server, statements, tasks):
    server.submit(200)
    client = server.client(server.admin.weak_key, cpus=64)
    client.call(cpu=tasks)
    finish(client)
    other = server.client(cpus=64)
    other.finished, other.key, other.host_id = client.finished, client.key, client.host_id
    other.seqno, other.cpid = client.seqno, client.cpid
    statements.clear()
    reply = other.call(cpu=tasks)
    assert len(reply.tasks) == len(reply.acknowledged) == tasks
    assert len([s for s, _ in statements if "unnest" in s or "FROM hosts" in s]) == 4


def scans(plan):
    if plan.get("Relation Name") in GROWING_TABLES and "Scan" in plan["Node Type"]:
        yield plan
    for child in plan.get("Plans", ()):
        yield from scans(child)


@pytest.mark.parametrize("analysed", [False, True])
def test_plans_made_while_the_project_is_tiny_look_every_row_up_by_key(
    server, statements, analysed
):
    server.submit(3)
    clients = [server.client(), server.client()]
    statements.clear()
    for client in clients:
        client.send(client.request(1e6, cpu=2))
        client.call()
        finish(client)
        client.call()
    server.run("credit")
    hot = {s for s, _ in statements if "$1" in s and "version_files" not in s}
    assert len(hot) > 15
    if analysed:
        server.sql("ANALYZE")

    async def explain(engine):
        async with engine.connect() as connection:
            driver = (await connection.get_raw_connection()).driver_connection
            plans = {}
            for number, statement in enumerate(hot):
                await driver.execute(f"PREPARE s{number} AS {statement}")
                nulls = ", ".join(
                    "NULL" for _ in (await driver.prepare(statement)).get_parameters()
                )
                plan = await driver.fetchval(f"EXPLAIN (FORMAT JSON) EXECUTE s{number}({nulls})")
                plans[statement] = (json.loads(plan) if isinstance(plan, str) else plan)[0]["Plan"]
            return plans

    for statement, plan in server.with_engine(explain, lookups_only=True).items():
        for scan in scans(plan):
            assert "Index Cond" in scan, f"{scan['Relation Name']} is scanned whole in {statement}"
