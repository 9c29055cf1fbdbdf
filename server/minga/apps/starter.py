"""Makes a new app folder that works as it stands."""

from pathlib import Path

from pydantic import ValidationError

from minga.apps.folder import MANIFEST_FILE
from minga.apps.manifest import Manifest
from minga.apps.platforms import ANY_UNIX
from minga.bundle import TEMPLATES
from minga.errors import MingaError, describe

SAMPLE_FILE = "sample.txt"
_TEMPLATE = TEMPLATES / "new_app"


def create_app(folder: Path) -> Path:
    """The app is named after the folder. Return the path of its program."""
    try:
        name = Manifest.model_validate({"name": folder.resolve().name}).name
    except ValidationError as error:
        raise MingaError(f"the folder gives the app its {describe(error.errors())}") from None
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise MingaError(f"{folder} exists already; choose another name")
    (program := folder / "1.0" / ANY_UNIX / "main.py").parent.mkdir(parents=True)
    program.write_bytes((_TEMPLATE / program.name).read_bytes())
    program.chmod(0o755)
    (folder / SAMPLE_FILE).write_bytes((_TEMPLATE / SAMPLE_FILE).read_bytes())
    settings = (_TEMPLATE / MANIFEST_FILE).read_text()
    (folder / MANIFEST_FILE).write_text(f'name = "{name}"\n{settings}')
    return program
