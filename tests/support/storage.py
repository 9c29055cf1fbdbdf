"""A real S3 server: conda-forge's SeaweedFS, on loopback."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress

import httpx

from tests.support.processes import free_port, require, running
from tests.support.server import eventually


class Storage:
    def __init__(self, folder):
        self.program = os.environ.get("SEAWEEDFS") or shutil.which("weed")
        require(self.program, "needs weed: micromamba install -c conda-forge seaweedfs")
        self.folder = folder
        names = [
            f"{role}.port{kind}"
            for role in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        ]
        self.ports = {name: free_port() for name in names}
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.settings = (
            f'storage = {{url = "s3://minga/gaps", endpoint = "{self.endpoint}", '
            'access_key = "key", secret_key = "secret"}'
        )

    def _takes_files(self):
        with suppress(httpx.TransportError), httpx.Client(trust_env=False) as http:
            # A bucket is a folder of the filer's, which asks for no key.
            url = f"http://127.0.0.1:{self.ports['filer.port']}/buckets/minga/probe"
            return http.put(url, content=bytes(100_000)).is_success and http.get(self.endpoint)

    @contextmanager
    def running(self):
        command = [self.program, "server", "-s3", f"-dir={self.folder}", "-ip=127.0.0.1"]
        command += ["-ip.bind=127.0.0.1", "-master.volumeSizeLimitMB=64", "-volume.max=50"]
        command += ["-master.telemetry=false", "-s3.port.iceberg=0"]
        command += [f"-{name}={port}" for name, port in self.ports.items()]
        keys = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}
        with running(command, cwd=self.folder, env=keys, stderr=subprocess.DEVNULL) as process:
            try:
                eventually(self._takes_files, 60, 0.3)
                yield process
            finally:
                process.kill()
