"""Ends a BOINC client's connection with each reply.

The client takes about a second from choosing an idle connection to sending on it. If the server
closes it in between, the transfer fails and waits for minutes.
"""

from starlette.types import ASGIApp, Message, Receive, Scope, Send


def closing_for_clients(app: ASGIApp) -> ASGIApp:
    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_and_close(message: Message) -> None:
            if "headers" in message:
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            await send(message)

        agent = dict(scope.get("headers", ())).get(b"user-agent", b"")
        await app(scope, receive, send_and_close if agent.startswith(b"BOINC client") else send)

    return call
