"""HTTP to a project's API, with failures turned into errors that say what to do."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import orjson

from minga.errors import ForbiddenError, MingaError, NotFoundError, UnavailableError
from minga.project_folder import ProjectFolder, read_toml

# httpx does without its own command, and without the three libraries that this loads.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
import httpx  # noqa: E402

PATIENCE = 20.0
"""How long a transfer outlasts a server that is away."""
PATIENCE_FOR_RESULTS = 3600.0


def _of_the_folder(url: str | None, token: str | None) -> tuple[str, str]:
    try:
        folder = ProjectFolder.find()
    except MingaError as error:
        if url:
            raise MingaError(f"set MINGA_TOKEN to a token of {url}") from None
        raise MingaError(f"{error}; or, from afar, set MINGA_URL and MINGA_TOKEN") from None
    # The folder's token goes only to the folder's own server.
    if url and url.lower().rstrip("/") + "/" != read_toml(folder.settings_file).get("url"):
        raise MingaError(f"set MINGA_TOKEN to a token of {url}")
    if not (token or folder.admin_token.exists()):
        raise MingaError(f"there is no {folder.admin_token}; set MINGA_TOKEN, or put a token there")
    return folder.local_url(), token or folder.admin_token.read_text()


class Transport:
    def __init__(self, url: str | None, token: str | None) -> None:
        url = url or os.environ.get("MINGA_URL")
        token = token or os.environ.get("MINGA_TOKEN")
        is_local = not (url and token)
        if is_local:
            url, token = _of_the_folder(url, token)
        assert url and token
        if not url.startswith(("http://", "https://")) or not token.isascii():
            raise MingaError(
                "the address must start with http:// or https://, and the token be ASCII"
            )
        self.url = url.rstrip("/") + "/"
        self._client = httpx.Client(
            base_url=self.url + "api/",
            headers={"authorization": f"Bearer {token.strip()}"},
            timeout=httpx.Timeout(10, read=3600, write=600, pool=None),
            trust_env=not is_local,
            # Loading the system's certificates takes longer than most commands do.
            verify=url.startswith("https://"),
            # A command that follows `minga up &` gives it a few seconds to start listening.
            transport=httpx.HTTPTransport(verify=False, retries=4) if is_local else None,
        )

    @contextmanager
    def exchange(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._client.stream(method, path, **options) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
            # It and its stream refer to each other, so both bodies would wait for the collector.
            response.stream = httpx.ByteStream(b"")
        except httpx.TransportError as error:
            if re.search("self.signed certificate|local issuer certificate", str(error)):
                raise MingaError(
                    f"the certificate of {self.url} is not trusted ({error}); if its authority is "
                    "your own, name that one's certificate in SSL_CERT_FILE"
                ) from None
            raise UnavailableError(
                f"no answer from {self.url} ({error}); is `minga up` running there?"
            ) from None

    def _refusal(self, response: httpx.Response) -> MingaError:
        response.read()
        status = response.status_code
        try:
            detail = str(response.json()["detail"])
        except ValueError, KeyError, TypeError:
            detail = f"{self.url} answered {status} {response.reason_phrase}"
        if detail == "Not Found":
            detail = f"there is no project at {self.url}; check the address and its path"
        if status in (502, 503, 504):
            return UnavailableError(detail)
        return {403: ForbiddenError, 404: NotFoundError}.get(status, MingaError)(detail)

    def call(self, method: str, path: str, **options: Any) -> Any:
        """Parameters that are None are left out."""
        options["params"] = {k: v for k, v in options.get("params", {}).items() if v is not None}
        with self.exchange(method, path, **options) as response:
            return orjson.loads(body) if (body := response.read()) else None

    def pages(
        self, path: str, cursor: str, after: int = 0, patience: float = PATIENCE, **params: object
    ) -> Iterator[list[Any]]:
        def next_page() -> Any:
            return self.call("GET", path, params=params | {"after": after})

        while page := patiently(next_page, patience):
            yield page
            after = page[-1][cursor]


def app_path(app: str, rest: str = "") -> str:
    return f"apps/{quote(app, safe='')}{rest}"


def patiently[Result](call: Callable[[], Result], seconds: float = PATIENCE) -> Result:
    """Make a call that is safe to repeat, through dropped connections and restarts."""
    give_up_at, pause = None, 0.05
    while True:
        try:
            return call()
        except UnavailableError:
            give_up_at = give_up_at or time.monotonic() + seconds
            if time.monotonic() > give_up_at:
                raise
            time.sleep(pause := min(2 * pause, 1))
