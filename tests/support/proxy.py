"""A loopback proxy that cuts connections."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


@contextmanager
def cutting_proxy(url, request_start, *, after_bytes=0, times=1):
    """Yields its address, and the requests' first bytes. It cuts the answer to those that match."""
    target, seen, cuts = urlsplit(url), [], [None] * times

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            self.allowed = None
            with socket.create_connection((target.hostname, target.port)) as upstream:
                threading.Thread(target=self.forward, args=[upstream], daemon=True).start()
                with suppress(OSError):
                    self.answer(upstream)

        def forward(self, upstream):
            with suppress(OSError):
                while data := self.request.recv(65536):
                    seen.append(data[:1000])
                    if data.startswith(request_start) and cuts:
                        self.allowed = cuts.pop() or after_bytes
                    upstream.sendall(data)
                upstream.shutdown(socket.SHUT_RDWR)

        def answer(self, upstream):
            while data := upstream.recv(65536):
                self.request.sendall(data[: self.allowed])
                if self.allowed is not None:
                    if (left := self.allowed - len(data)) <= 0:
                        return
                    self.allowed = left

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads, proxy.block_on_close = True, False
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_address[1]}/", seen
        proxy.shutdown()
