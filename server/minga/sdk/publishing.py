"""What takes the code-signing key. It is done here, so that the key need never be on the server."""

import os
from datetime import UTC, datetime
from pathlib import Path

from minga.apps.folder import read_app
from minga.apps.manifest import Published, Stage
from minga.apps.rotation import Signed, rotation
from minga.apps.signing import SigningKey
from minga.errors import MingaError
from minga.files.private import write_privately
from minga.project_folder import ProjectFolder
from minga.sdk.transport import Transport
from minga.sdk.uploads import Uploader


def key_path(given: str | Path | None) -> Path:
    named = given or os.environ.get("MINGA_KEY")
    try:
        if (path := Path(named) if named else ProjectFolder.find().signing_key).is_file():
            return path
        problem = f"there is no key at {path}"
    except MingaError:
        problem = "there is no project folder here to take the key from"
    raise MingaError(f"{problem}; give --key or MINGA_KEY the path of code_signing.pem")


def publish(api: Transport, folder: Path, key: Path, stage: Stage) -> Published:
    publication, contents = read_app(folder, SigningKey.load(key))
    uploader = Uploader(api)
    for content in contents.values():
        uploader.add("", content)
    uploader.flush()
    body = publication.model_dump(mode="json") | {"stage": stage}
    published = Published.model_validate(api.call("POST", "apps", json=body))
    published.notes[:0] = publication.notes
    return published


def rotate_key(api: Transport, path: Path) -> Path:
    """Return where the old key is kept. A rotation that was cut short is finished."""
    old, pending = SigningKey.load(path), path.with_name(f"{path.name}.new")
    present = Signed.model_validate(api.call("GET", "key"))
    if not pending.exists():
        write_privately(pending, SigningKey.generate().pem())
    if present.key != (new := SigningKey.load(pending)).public_text():
        api.call("PUT", "key", json=rotation(present, old, new).model_dump())
    retired = path.with_name(f"{path.name}.until-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}")
    write_privately(retired, old.pem())
    pending.replace(path)
    return retired
