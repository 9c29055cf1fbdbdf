"""Run in a network of its own: asks a database over TCP, and takes the network away meanwhile."""

import asyncio
import fcntl
import socket
import struct
import sys
from pathlib import Path

import uvloop

from minga.db.engine import is_outage, open_engine
from minga.project_folder import ProjectFolder
from minga.settings import Settings


async def pass_on(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)


async def main(url, callers_network):
    # Or it would take down the machine's own loopback.
    assert Path("/proc/self/ns/net").readlink() != Path(callers_network)
    start, _, socket_folder = url.partition("?host=")

    async def relay(reader, writer):
        theirs = await asyncio.open_unix_connection(f"{socket_folder}/.s.PGSQL.5432")
        await asyncio.gather(pass_on(reader, theirs[1]), pass_on(theirs[0], writer))

    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    over_tcp = start.replace("@/", f"@127.0.0.1:{server.sockets[0].getsockname()[1]}/")
    folder = ProjectFolder(Path())
    folder.settings = Settings(name="x", url="http://127.0.0.1/", database_url=over_tcp)
    has_failed, ready = [], asyncio.Barrier(4)

    async def ask(lookups_only, delay):
        async with open_engine(folder, lookups_only=lookups_only) as engine:
            try:
                async with engine.connect() as connection:
                    await connection.exec_driver_sql("SELECT 1")
                    await ready.wait()
                    await asyncio.sleep(delay)
                    await connection.exec_driver_sql("SELECT pg_sleep(3)")
            except Exception as error:
                has_failed.append(is_outage(error))

    async def cut():
        await ready.wait()
        await asyncio.sleep(1)
        with socket.socket() as handle:
            fcntl.ioctl(handle, 0x8914, struct.pack("16sH22x", b"lo", 0))

    await asyncio.gather(ask(False, 0), ask(True, 0), ask(True, 2), cut())
    print(has_failed)


uvloop.run(main(*sys.argv[1:]))
