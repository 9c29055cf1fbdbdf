"""Nodes that share only a database and a bucket."""

import gzip
import shutil

import pytest

from bench.neighbours import WEED, Storage
from minga import MingaError
from minga.files import stores
from tests.support.processes import Commands, require
from tests.support.server import LARGE, compute, finish


def test_files_pass_through_a_bucket_and_outlast_its_outage(start_server, tmp_path):
    require(WEED, "needs weed: micromamba install -c conda-forge seaweedfs")
    storage = Storage(tmp_path / "s3")
    server = start_server(settings=storage.settings)
    cache, server.is_sound = server.folder.files / "cache", False

    def become_another_node():
        for folder in cache.iterdir():
            shutil.rmtree(folder)

    def is_stored(sha256):
        return server.with_engine(lambda _: stores.blob_store(server.folder).has(sha256))

    with storage.running():
        server.add_app(toml='validator = "numeric"')
        batch = server.project.submit("upper", [{"name": "big", "in": LARGE}], "b")
        first, second = server.client(), server.client()
        compute(first, LARGE.upper())
        [task] = second.call(cpu=1).tasks
        become_another_node()
        assert second.download(task.inputs[0]) == LARGE
        finish(second, LARGE.upper())
        second.call()
        become_another_node()
        server.settle()
        become_another_node()
        batch.fetch(tmp_path / "out")
        assert (tmp_path / "out/big/out").read_bytes() == LARGE.upper()
        server.run("statistics")
        assert b"<users>" in gzip.decompress(server.http.get("stats/user.gz").content)
        assert server.violations() == {}
        assert not server.blobs()

        Commands(server.folder.root)("backup", tmp_path / "backup")
        restored = Commands(tmp_path / "restored")
        restored("restore", tmp_path / "backup", restored.folder)
        restored("check")

        [[output]] = server.sql("SELECT DISTINCT sha256 FROM files JOIN outputs ON id = file_id")
        assert is_stored(output)
        batch.retire()
        server.run("purge")
        server.run("files", days_later=2)
        assert not is_stored(output)
        server.project.submit("upper", [{"in": LARGE}], "later")
        [task] = first.call(cpu=1).tasks

    become_another_node()
    assert server.http.get(task.inputs[0]["download_url"]).status_code == 503
    with pytest.raises(MingaError, match="Not stored yet"):
        finish(first, LARGE)
    assert first.call()["userid"]
