"""Other spellings of the project's addresses, which BOINC's clients and bindings hold on to."""

import re

from starlette.types import ASGIApp, Receive, Scope, Send

from minga.files.links import UPLOAD_PATH
from minga.settings import Settings
from minga.web.hot_path import SCHEDULER_PATH

OLD_DOWNLOAD_PATH = "old_download"
_IN_A_DOWNLOAD_FOLDER = re.compile(r"/+([0-9a-f]{1,8}/)?([^/]+)")


class Aliases:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._prefix, old = app, settings.path, settings.old_addresses
        self._downloads = [path.rstrip("/") for path in old.download]
        self._moved = {
            path: self._prefix + own
            for own, paths in ((SCHEDULER_PATH, old.scheduler), (UPLOAD_PATH, old.upload))
            for path in (*paths, self._prefix + own)
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if path := scope.get("path"):
            scope["path"] = self._moved.get(path) or self._as_ours(path)
        await self._app(scope, receive, send)

    def _as_ours(self, path: str) -> str:
        for folder in filter(path.startswith, self._downloads):
            # On a host of its own, that folder may have had the site's very path.
            is_the_site = self._prefix.startswith(f"{folder.lower()}/")
            if (file := _IN_A_DOWNLOAD_FOLDER.fullmatch(path, len(folder))) and (
                file[1] or not is_the_site
            ):
                return f"{self._prefix}{OLD_DOWNLOAD_PATH}/{file[2]}"
        # Clients keep the letter case that they attached with, and a binding doubles a slash.
        start, rest = path[: len(self._prefix)], path[len(self._prefix) :]
        return self._prefix + rest.lstrip("/") if start.lower() == self._prefix else path
