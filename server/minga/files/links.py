"""The addresses and tickets that let a host fetch and send a task's files, and no others.

All are HMACs that never expire, since a task may wait on its host for weeks.
"""

import hmac
from collections.abc import Collection

from minga.files.blobs import MAX_URL, Blob
from minga.launcher.launch import wire_name
from minga.protocol.names import TaskKey, output_name, parse_output_name
from minga.protocol.reply import Download, Upload
from minga.protocol.xmltext import escape

UPLOAD_PATH = "file_upload_handler"
DOWNLOAD_PATH = "download"


class Links:
    def __init__(self, project_url: str, secret: bytes) -> None:
        self._download_url = f"{project_url}{DOWNLOAD_PATH}/"
        self._upload_url = project_url + UPLOAD_PATH
        self._keyed = hmac.new(secret, digestmod="sha256")

    def _seal(self, message: str) -> str:
        seal = self._keyed.copy()
        seal.update(message.encode())
        return seal.hexdigest()[:32]

    def _is_seal(self, message: str, seal: str) -> bool:
        return hmac.compare_digest(self._seal(message).encode(), seal.encode())

    def download(
        self, name: str, open_name: str, blob: Blob, *, is_sticky: bool = False
    ) -> Download:
        url = (
            escape(blob.url, MAX_URL)
            if blob.url
            else f"{self._download_url}{self._seal(f'get {blob.sha256}')}/{blob.sha256}"
        )
        return Download(name, wire_name(open_name), url, blob.size, blob.md5, is_sticky)

    def may_download(self, sha256: str, seal: str) -> bool:
        return self._is_seal(f"get {sha256}", seal)

    def uploads(
        self, task: str, open_names: list[str], max_size: int, optional: Collection[str] = ()
    ) -> list[Upload]:
        salt = self._seal(f"name {task}")[:12]
        uploads = []
        for position, open_name in enumerate(open_names):
            name = output_name(task, salt, position)
            ticket = self._seal(f"put {name} {max_size}")
            uploads.append(
                Upload(
                    name,
                    wire_name(open_name),
                    self._upload_url,
                    max_size,
                    ticket,
                    open_name in optional,
                )
            )
        return uploads

    def may_upload(self, name: str, max_size: int, ticket: str) -> bool:
        return self._is_seal(f"put {name} {max_size}", ticket)

    def issued_output(self, name: str) -> tuple[TaskKey, int] | None:
        """The task and position of an output, if this project gave out that name."""
        if not (parsed := parse_output_name(name)):
            return None
        task, salt, _ = name.rsplit("_", 2)
        is_ours = hmac.compare_digest(self._seal(f"name {task}")[:12], salt.removeprefix("r"))
        return parsed if is_ours else None
