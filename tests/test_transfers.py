import random
import re
import shutil
import socket

import pytest

from bench.neighbours import eventually
from minga import MingaError
from minga.simulation.messages import Finished, md5_of, write_upload
from tests.support.server import finish

CONTENT = random.Random(1).randbytes(300_000)


@pytest.fixture
def client(server):
    server.submit(disk="1 MB")
    client = server.client(server.admin.weak_key)
    client.call(cpu=1)
    return client


@pytest.fixture
def task(client):
    [task] = client.held.values()
    return task


def status(server, body):
    response = server.http.post("file_upload_handler", content=body)
    assert response.status_code == 200
    return int(re.search(r"<status>(-?\d)", response.text)[1])


def size_held(server, name):
    query = f"<data_server_request>\n<get_file_size>{name}</get_file_size>\n</data_server_request>"
    return int(
        re.search(r"<file_size>(\d+)", server.http.post("file_upload_handler", content=query).text)[
            1
        ]
    )


def accepted(server, client, task):
    client.finish(Finished(task), {})
    client.call(), server.run("credit")
    return next(server.project.batch("b").ended()).output("out").read_bytes()


def test_a_download_resumes_and_is_never_encoded(server, task):
    url = task.inputs[0]["download_url"]
    response = server.http.get(url, headers={"range": "bytes=2-", "accept-encoding": "gzip"})
    assert (response.status_code, response.content) == (206, b"llo")
    assert "content-encoding" not in response.headers


def test_a_download_that_is_away_for_now_is_a_passing_fault(server, tmp_path):
    (tmp_path / "large").write_bytes(CONTENT)
    server.project.submit("upper", [{"in": tmp_path / "large"}])
    [task] = server.client().call(cpu=1).tasks
    resumed = server.http.get(task.inputs[0]["download_url"], headers={"range": "bytes=7-"})
    assert (resumed.status_code, resumed.content) == (206, CONTENT[7:])
    blobs = server.folder.files / "blobs"
    moved = blobs.rename(blobs.with_name("away"))
    assert server.http.get(task.inputs[0]["download_url"]).status_code == 503
    moved.rename(blobs)


def test_an_output_cannot_be_downloaded(server, client, task):
    finish(client, b"secret")
    [(sha256,)] = server.sql("SELECT sha256 FROM files JOIN outputs ON file_id = id")
    other_files_url = task.inputs[0]["download_url"]
    assert server.http.get(other_files_url[:-64] + sha256).status_code == 404
    assert server.http.get("api/outputs/1/0").status_code == 401


def test_a_broken_upload_resumes_where_it_stopped(server, client, task):
    [file] = task.outputs
    body = write_upload(file, CONTENT)
    with socket.create_connection(server.listener.getsockname()) as connection:
        head = (
            f"POST /file_upload_handler HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        connection.sendall(head.encode() + body[:-100_000])
        eventually(lambda: size_held(server, file["name"]) == 200_000)
        assert status(server, body) == 1
    assert status(server, write_upload(file, CONTENT, offset=250_000)) == 1
    eventually(lambda: status(server, write_upload(file, CONTENT, offset=200_000)) == 0)
    assert size_held(server, file["name"]) == 300_000
    assert accepted(server, client, task) == CONTENT
    assert list((server.folder.files / "incoming").iterdir()) == []


def test_damaged_data_is_dropped_and_asked_for_again(server, task):
    [file] = task.outputs
    for body in (write_upload(file, CONTENT)[:-1] + b"?", write_upload(file, CONTENT) + b"more"):
        assert (status(server, body), size_held(server, file["name"])) == (1, 0)
    assert server.sql("SELECT * FROM outputs") == []


def test_only_what_the_ticket_names_may_be_uploaded(server, task):
    [file] = task.outputs
    body = write_upload(file, b"x")
    for old, new in [
        (file["xml_signature"], "0" * 32),
        (file["max_nbytes"], "999999999"),
        (file["name"], file["name"][:-1] + "1"),
        (file["name"], "../../minga.toml"),
    ]:
        assert status(server, body.replace(old.encode(), new.encode())) == -1
    assert status(server, write_upload(file, bytes(2**20 + 1))) == -1
    assert size_held(server, "../../minga.toml") == 0
    assert status(server, b"junk") == status(server, b"junk" * 9000) == 1
    assert list((server.folder.files / "incoming").iterdir()) == []


@pytest.mark.parametrize("content", [b"", b"<data>\n</data_server_request>"])
def test_an_upload_may_be_repeated_and_hold_anything(server, client, task, content):
    assert [status(server, write_upload(task.outputs[0], content)) for _ in range(2)] == [0, 0]
    assert accepted(server, client, task) == content


def test_an_output_is_frozen_once_reported(server, client, task):
    finish(client), client.call()
    assert status(server, write_upload(task.outputs[0], b"swapped")) == 0
    server.run("credit")
    assert server.sql("SELECT md5 FROM files JOIN outputs ON file_id = id") == [(md5_of(b"HELLO"),)]


def test_a_task_that_only_seemed_lost_keeps_its_upload(server, client, task):
    old_request = client.request()
    finish(client)
    assert len(client.send(old_request.replace(task.name.encode(), b"")).tasks) == 1
    client.call(), server.run("credit")
    assert server.states() == ["valid"]


def test_a_second_run_is_not_stuck_behind_the_first_runs_output(server, client, task):
    [file] = task.outputs
    assert status(server, write_upload(file, bytes(9000))) == 0
    assert status(server, write_upload(file, CONTENT, size_held(server, file["name"]))) == 1
    assert status(server, write_upload(file, CONTENT, size_held(server, file["name"]))) == 0
    assert accepted(server, client, task) == CONTENT


def test_a_disk_fault_is_a_passing_one(server, task):
    incoming = server.folder.files / "incoming"
    incoming.rmdir()
    assert status(server, write_upload(task.outputs[0], b"x")) == 1
    incoming.mkdir()
    assert status(server, write_upload(task.outputs[0], b"x")) == 0


def test_a_full_disk_refuses_uploads_before_they_are_sent_and_loses_nothing(
    server, client, task, monkeypatch, tmp_path
):
    [file] = task.outputs
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=500 * 2**20 + 1000)
    with monkeypatch.context() as disk:
        disk.setattr(shutil, "disk_usage", lambda _: nearly_full)
        assert status(server, write_upload(file, CONTENT)) == 1
        assert list((server.folder.files / "incoming").iterdir()) == []
        (tmp_path / "large").write_bytes(CONTENT)
        with pytest.raises(MingaError, match="disk is full"):
            server.project.submit("upper", [{"in": tmp_path / "large"}])
        nearly_full = nearly_full._replace(free=1000)
        assert status(server, f"<get_file_size>{file['name']}</get_file_size>") == 1
    assert status(server, write_upload(file, CONTENT)) == 0
    assert accepted(server, client, task) == CONTENT


@pytest.mark.parametrize(("method", "path"), [("GET", ""), ("POST", "scheduler")])
def test_a_client_is_left_no_idle_connection_that_could_close_under_it(server, method, path):
    agent = {"user-agent": "BOINC client (x86_64-pc-linux-gnu 7.20.5)"}
    assert server.http.request(method, path, headers=agent).headers["connection"] == "close"
    assert "connection" not in server.http.request(method, path).headers
