"""Replaces the code-signing key. All signing is done where the keys are."""

from pydantic import Field

from minga.apps.fields import Signature, Strict
from minga.apps.signing import SigningKey, is_signed
from minga.errors import MingaError
from minga.files.blobs import blob_of


class Signed(Strict):
    """A public key, and its signature of each file of every version, by the file's MD5."""

    key: str = Field(pattern=r"^1024\n([0-9a-f]{64}\n){8}\.$")
    signatures: dict[str, Signature]


class Rotation(Signed):
    endorsement: Signature
    """The old key's signature of the new."""


def endorsed_text(public_key: str) -> str:
    return blob_of(public_key.encode()).md5


def rotation(present: Signed, old: SigningKey, new: SigningKey) -> Rotation:
    if present.key != old.public_text():
        raise MingaError("that is not the key that the project uses now")
    # The new key signs nothing that the old one had not, whatever the server says.
    if not all(is_signed(present.key, *pair) for pair in present.signatures.items()):
        raise MingaError("the server lists a file that this key did not sign; run `minga check`")
    return Rotation(
        key=new.public_text(),
        signatures={md5: new.sign(md5) for md5 in present.signatures},
        endorsement=old.sign(endorsed_text(new.public_text())),
    )
