"""A project's folder."""

import os
import tomllib
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from minga.errors import MingaError

if TYPE_CHECKING:
    from minga.settings import Settings

SETTINGS_FILE = "minga.toml"


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise MingaError(f"{path} is not valid TOML in UTF-8: {error}") from None


class ProjectFolder:
    """Where each part of a project lives."""

    def __init__(self, root: Path) -> None:
        self.root = root = root.absolute()
        self.settings_file = root / SETTINGS_FILE
        self.keys = root / "keys"
        self.signing_key = self.keys / "code_signing.pem"
        self.admin_token = self.keys / "admin.token"
        self.database = root / "database"
        self.files = root / "files"
        self.address_file = root / "serving_at"

    @classmethod
    def find(cls) -> ProjectFolder:
        named = os.environ.get("MINGA_PROJECT")
        for root in [Path(named)] if named else [Path.cwd(), *Path.cwd().parents]:
            if (root / SETTINGS_FILE).is_file():
                return cls(root)
        raise MingaError(
            f"no {SETTINGS_FILE} in {named or 'this folder or above it'}; go to a project's "
            "folder, set MINGA_PROJECT to one, or make one with `minga init`"
        )

    @cached_property
    def settings(self) -> Settings:
        from minga.settings import make_settings

        return make_settings(read_toml(self.settings_file), str(self.settings_file))

    def local_url(self) -> str:
        """`minga up` notes it, since checking the settings would slow every command's start."""
        with suppress(FileNotFoundError):
            if noted := self.address_file.read_text():
                return noted
        return self.settings.local_url
