"""HTTP to a project's API, with failures turned into errors that say what to do."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import httpx

from minga.errors import MingaError, NotFoundError, UnavailableError
from minga.files.blobs import blob_of
from minga.settings import ProjectFolder, read_toml

Result = TypeVar("Result")

PATIENCE = 600.0
"""How long a wait for results outlasts a server that is away."""


class Transport:
    def __init__(self, url: str | None, token: str | None) -> None:
        url = url or os.environ.get("MINGA_URL")
        token = token or os.environ.get("MINGA_TOKEN")
        is_local = not (url and token)
        if is_local:
            try:
                folder = ProjectFolder.find()
            except MingaError as error:
                raise MingaError(f"{error}; or, from afar, set MINGA_URL and MINGA_TOKEN") from None
            # The folder's token goes only to the folder's own server.
            if url and url.lower().rstrip("/") + "/" != read_toml(folder.settings_file).get("url"):
                raise MingaError(f"set MINGA_TOKEN to a token of {url}")
            url = folder.settings.local_url
            token = token or folder.admin_token.read_text()
        assert url and token
        if not url.startswith(("http://", "https://")) or not token.isascii():
            raise MingaError(
                "the address must start with http:// or https://, and the token be ASCII"
            )
        self._url = url.rstrip("/") + "/"
        self._client = httpx.Client(
            base_url=self._url + "api/",
            headers={"authorization": f"Bearer {token.strip()}"},
            timeout=httpx.Timeout(10, read=3600, write=600, pool=None),
            trust_env=not is_local,
            # Loading the system's certificates takes longer than most commands do.
            verify=url.startswith("https://"),
            # A command that follows `minga up &` gives it a few seconds to start listening.
            transport=httpx.HTTPTransport(verify=False, retries=4) if is_local else None,
        )

    @contextmanager
    def _exchange(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._client.stream(method, path, **options) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except httpx.TransportError as error:
            raise UnavailableError(
                f"no answer from {self._url} ({error}); is `minga up` running there?"
            ) from None

    def _refusal(self, response: httpx.Response) -> MingaError:
        response.read()
        status = response.status_code
        try:
            detail = str(response.json()["detail"])
        except (ValueError, KeyError, TypeError):
            detail = f"{self._url} answered {status} {response.reason_phrase}"
        if detail == "Not Found":
            detail = f"there is no project at {self._url}; check the address and its path"
        if status in (502, 503, 504):
            return UnavailableError(detail)
        return NotFoundError(detail) if status == 404 else MingaError(detail)

    def call(self, method: str, path: str, **options: Any) -> Any:
        with self._exchange(method, path, **options) as response:
            return response.json() if response.read() else None

    def download(self, path: str, target: Path, sha256: str) -> None:
        """The target is whole or absent, whatever happens."""
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{target.name}.part")
        try:
            with self._exchange("GET", path) as response, partial.open("wb") as file:
                file.writelines(response.iter_bytes())
            if blob_of(partial).sha256 != sha256:
                raise MingaError("the server's copy is damaged; run `minga check` there")
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def patiently(read: Callable[[], Result]) -> Result:
    """Repeat a call that changes nothing while the server restarts."""
    give_up_at = time.monotonic() + PATIENCE
    while True:
        try:
            return read()
        except UnavailableError:
            if time.monotonic() > give_up_at:
                raise
            time.sleep(1)
