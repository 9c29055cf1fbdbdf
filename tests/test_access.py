"""Submitters, tokens and quotas."""

import hashlib
import re

import pytest

from minga import MingaError, Project
from minga.errors import ForbiddenError, NotFoundError
from tests.support.processes import Commands
from tests.support.server import LARGE, compute


def submitter(server, name, **quotas):
    server.project.add_submitter(f"{name}@example.org", ["upper"], **quotas)
    token = server.project.create_token(f"{name}@example.org").token
    return Project(server.url, token), {"authorization": f"Bearer {token}"}


def test_a_submitter_sees_nothing_of_anothers_work_through_any_route(server):
    server.add_app(name="hidden-app")
    (ada, _), (_, bobs) = submitter(server, "ada"), submitter(server, "bob")
    ada.submit("upper", [{"name": "secret-job", "in": b"secret"}] * 1, "secret-batch")
    compute(server.client(server.admin.weak_key), b"SECRET"), server.run("credit")
    before = ada.status(), ada.batch("secret-batch").set()
    task = ada.job("secret-job").tasks[0].name
    values = {"app": "hidden-app", "output_id": "1/0", "host_id": "1", "token_id": "2", "key": "k"}
    for path, methods in server.http.get("api/openapi.json").json()["paths"].items():
        address = re.sub(r"{(\w+)}", lambda match: values.get(match[1], "1"), path)
        for method in methods:
            for name, body in [("secret-batch", {"weight": 5}), (task, "x"), ("secret-job", True)]:
                query = {"batch": "secret-batch", "name": name, "task": task}
                for params in (query, {}):
                    body = ["1/0"] if path.endswith("outputs") else body
                    answer = server.http.request(
                        method, address, params=params, json=body, headers=bobs
                    )
                    assert answer.status_code < 500, (method, path)
                    told = answer.text if answer.is_success else ""
                    assert not re.search("secret|U0VDUkVU|hidden|ada@", told, re.I), (method, path)
    assert (ada.status(), ada.batch("secret-batch").set()) == before
    assert [batch.name for batch in server.project.status().batches] == ["secret-batch"]


def test_a_submitter_has_only_their_apps_and_the_files_that_they_sent(server):
    server.add_app(name="other")
    (ada, _), (bob, bobs) = submitter(server, "ada"), submitter(server, "bob")
    with pytest.raises(NotFoundError, match="the choices are upper"):
        ada.submit("other", [{"in": b"x"}])
    ada.submit("upper", [{"in": b"secret"}], "b")
    digest = hashlib.sha256(b"secret").hexdigest()
    assert server.http.post("api/files/missing", json=[digest], headers=bobs).json() == [digest]
    guess = server.http.post("api/apps/upper/jobs", json={"inputs": {"in": digest}}, headers=bobs)
    assert "upload it first" in guess.text
    with pytest.raises(MingaError, match="is taken"):
        bob.submit("upper", [{"in": b"x"}], "b")
    for forbidden in ({"priority": 1}, {"host": 1}):
        with pytest.raises(ForbiddenError):
            bob.submit("upper", [{"in": b"x", **forbidden}])
    with pytest.raises(ForbiddenError, match="scope admin"):
        bob.create_token("admin@example.org")


def test_quotas_hold(server):
    ada, _ = submitter(server, "ada", max_jobs=3, max_storage="50 KB")
    first = ada.submit("upper", [{"in": LARGE}] * 2)
    with pytest.raises(ForbiddenError, match="quota is 3 open jobs, and you have 2"):
        ada.submit("upper", [{"in": LARGE}] * 2)
    first.cancel()
    ada.submit("upper", [{"in": LARGE}] * 3)
    for more in (LARGE + b"!", LARGE * 20):
        with pytest.raises(ForbiddenError, match="quota of 50 KB"):
            ada.submit("upper", [{"in": more}])


def test_tokens_have_scopes_and_can_end(server, tmp_path):
    minga = Commands(server.folder.root)
    first = minga.json("submitter", "add", "Ada@Example.org", "--app", "upper")["token"]
    reading = minga("token", "create", "ada@example.org", "--scope", "read").strip()
    Project(server.url, first).submit("upper", [{"in": b"x"}], "b")
    with pytest.raises(ForbiddenError, match="scope submit"):
        Project(server.url, reading).batch("b").cancel()
    assert [token.scope for token in Project(server.url, first).tokens()] == ["submit", "read"]

    brief = server.project.create_token(scope="admin", expires_after="1 hour")
    assert Project(server.url, brief.token).duties()
    server.sql("UPDATE tokens SET expires_at = now() WHERE id = :id", id=brief.id)
    minga("token", "revoke", "3")
    assert "last admin token" in minga.error("token", "revoke", "1")
    server.project.remove_submitter("ada@example.org")
    for ended in (brief.token, reading, first):
        with pytest.raises(MingaError, match="expired, revoked"):
            Project(server.url, ended).status()


def test_a_submitter_cannot_undo_an_admins_placement(server):
    server.project.add_submitter("eve@example.org", ["upper"])
    eve = Project(server.url, server.project.create_token("eve@example.org").token)
    batch = eve.submit("upper", [{"in": b"x"}], "hers")
    server.project.batch("hers").set(host=server.client().host_id, priority=-10)
    for change in ({"host": None}, {"priority": None}, {"priority": -9}):
        with pytest.raises(MingaError, match="only an admin"):
            batch.set(**change)
    assert batch.set(priority=-11)["priority"] == -11

    for_a_pipeline = Project(server.url, server.project.create_token().token)
    with pytest.raises(MingaError, match="no batch"):
        for_a_pipeline.batch("hers")


def test_the_audit_log_holds_what_was_done_whatever_else_the_query_says(server):
    def last_entry_after(method, path):
        headers = {"authorization": f"Bearer {server.token}"}
        assert server.http.request(method, f"api/{path}", headers=headers).is_success
        return server.sql("SELECT what FROM audit ORDER BY id DESC")[0][0]

    server.submit()
    assert last_entry_after("POST", "cancel?batch=b&dry_run=true").startswith("Cancel")
    spare = server.project.create_token().id
    revoked = last_entry_after("DELETE", f"tokens/{spare}?token_id=99")
    assert revoked == f"Revoke token: token_id = {spare}"
    assert last_entry_after("POST", "recalls?kind=volunteer&name=1&dry_run=1") == revoked
