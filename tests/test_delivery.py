import base64
import hmac
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.processes import Commands
from tests.support.server import LARGE, compute, fail


def end_two_jobs(server, **settings):
    """job0 is done, and job1 has failed."""
    laptop = server.client(server.admin.weak_key)
    server.submit(**settings), compute(laptop, LARGE)
    server.project.submit("upper", [{"name": "a $(b)", "in": __file__}], batch="b")
    for _ in range(4):
        fail(laptop), server.run("credit")


CAUSE = "4 tasks ended in errors: the program exited with status 1"


def test_a_function_gets_done_and_failed_jobs_until_it_has_taken_them(server):
    code = """
        from pathlib import Path

        async def save(job):
            text = job.failure or f"{job.args} {len(job.output('out').read_bytes())}"
            Path("inbox", job.name).write_text(text)
    """
    server.add_app(toml='[delivery]\nfunction = "take.py:save"', code={"take.py": code})
    end_two_jobs(server, args=["-n", "it's two"])
    assert server.run("deliver", "deliver") == [2, 0]
    assert server.project.status().undelivered == 2
    assert "FileNotFoundError" in server.project.job("job0").undelivered_for
    assert "take.py, line 5" in Commands(server.folder.root)("duties")

    server.project.batch("b").retire()
    assert server.run("purge") == [0]
    (inbox := server.folder.root / "inbox").mkdir()
    assert server.run("deliver", "deliver", "purge", days_later=1) == [2, 0, 2]
    assert {path.name: path.read_text() for path in inbox.iterdir()} == {
        "job0": f"""['-n', "it's two"] {len(LARGE)}""",
        "a $(b)": CAUSE,
    }


def test_a_script_gets_boincs_arguments_and_may_move_its_files(server):
    script = """
        #!/bin/sh
        [ "$1" = --error ] || mv "$3" kept
        printf '%s|' "$1" "$2" "${3##*/}" "$4" "$5" "$MINGA_FAILURE" >> log; echo >> log
    """
    toml = '[delivery]\nscript = "take.sh wu_name wu_id files2 batch_id"'
    server.add_app(toml=toml, code={"take.sh": script})
    end_two_jobs(server), server.run("deliver")
    assert (server.folder.root / "log").read_text().splitlines() == [
        "job0|1|out|out|1||",
        f"--error|2|a $(b)|2|1|{CAUSE}|",
    ]
    assert (server.folder.root / "kept").read_bytes() == LARGE
    assert next(server.project.batch("b").ended()).output("out").read_bytes() == LARGE


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            listener.received.append((self.headers, body))
            self.send_response(listener.status)
            self.send_header("location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        listener.received, listener.status = [], 204
        listener.toml = f'[delivery]\nwebhook = "http://127.0.0.1:{listener.server_port}/hook"'
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        yield listener
        listener.shutdown()


def test_a_webhook_is_signed_and_repeated_under_one_id(server, receiver):
    [note] = server.add_app(toml=receiver.toml).notes
    key = base64.b64decode(note.partition("whsec_")[2])
    receiver.status = 307
    end_two_jobs(server), server.run("deliver")
    assert server.project.job("job0").undelivered_for == "the webhook answered 307"
    receiver.status = 204
    server.add_app(toml=receiver.toml)
    assert server.run("deliver", "deliver") == [2, 0]

    messages = {}
    for headers, body in receiver.received:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        signature = base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
        assert headers["webhook-signature"] == f"v1,{signature}"
        messages[headers["webhook-id"]] = json.loads(body)
    done, failed = sorted(messages.values(), key=lambda message: message["state"])
    assert (len(receiver.received), failed["failure"], failed["outputs"]) == (4, CAUSE, [])
    token = {"authorization": f"Bearer {server.token}"}
    assert server.http.get(done["outputs"][0]["url"], headers=token).content == LARGE


def test_two_passes_at_once_deliver_each_job_once_and_a_recall_again(server, receiver):
    server.add_app(toml=receiver.toml)
    server.submit(40)
    compute(server.client(server.admin.weak_key, cpus=40), tasks=40), server.run("credit")
    with ThreadPoolExecutor() as pool:
        list(pool.map(server.run, ["deliver"] * 3))
    assert len(receiver.received) == 40
    server.project.recall("host", 1), server.run("credit")
    compute(server.client(server.admin.weak_key, name="new")), server.run("credit", "deliver")
    assert len({headers["webhook-id"] for headers, _ in receiver.received}) == 41
