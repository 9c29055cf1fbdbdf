"""Nodes that share only a database and a bucket."""

import asyncio
import gzip
import os
import shutil
import time
from hashlib import sha256

import pytest

from bench.neighbours import WEED, Storage, eventually
from minga import MingaError
from minga.errors import UnavailableError
from minga.files import stores
from minga.files.blobs import BlobStore
from minga.files.bucket import Bucket
from minga.settings import Storage as StorageSettings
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

    def is_stored(digest):
        return server.with_engine(lambda _: stores.blob_store(server.folder).has(digest))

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


@pytest.mark.parametrize("transfer", ["upload", "download"])
def test_the_cache_gives_way_when_the_disk_runs_low(tmp_path, monkeypatch, transfer):
    settings = StorageSettings(url="s3://b", access_key="a", secret_key="s")
    store = stores.BucketStore(tmp_path, 100, Bucket(settings))
    for name, age in {"oldest": 9000, "older": 8000, "old": 7000, "in use": 0}.items():
        (path := store.path(name)).parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(100))
        os.utime(path, (time.time() - age,) * 2)
    monkeypatch.setattr(store, "spare_room", lambda: 0 if transfer == "upload" else -50)
    with pytest.raises(MingaError, match="disk is full"):
        if transfer == "upload":
            store.check_room(50)
        else:
            asyncio.run(store.place_of("not cached", None))
    eventually(lambda: not store.path("older").exists())
    assert sorted(path.name for path in tmp_path.glob("cache/*/*")) == ["in use", "old"]


def test_content_is_kept_out_until_its_removal_is_sure(server, monkeypatch):
    async def time_out(*_):
        raise UnavailableError("no answer")

    def send():
        return server.http.put(f"api/files/{sha256(LARGE).hexdigest()}", content=LARGE)

    server.http.headers["authorization"] = f"Bearer {server.token}"
    send().raise_for_status()
    with monkeypatch.context() as patch, pytest.raises(UnavailableError):
        patch.setattr(BlobStore, "remove", time_out)
        server.run("files", days_later=2)
    server.run("files", days_later=2)
    assert send().status_code == 503
    server.run("files", days_later=3)
    send().raise_for_status()
    assert LARGE in [path.read_bytes() for path in server.blobs()]
