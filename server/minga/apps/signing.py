"""Code signing as clients check it: RSA-1024 over the hex MD5 of a file, with no DigestInfo.

The key size and the digest are fixed by the client.
"""

from pathlib import Path
from textwrap import wrap

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa, utils

from minga.errors import MingaError

_BITS = 1024
_BYTES = _BITS // 8


def _hex_block(data: bytes) -> str:
    return "\n".join([*wrap(data.hex(), 64), "."])


def _from_hex_block(block: str) -> bytes:
    return bytes.fromhex(block.removesuffix("."))


class SigningKey:
    def __init__(self, key: rsa.RSAPrivateKey) -> None:
        self._key = key

    @classmethod
    def generate(cls) -> SigningKey:
        return cls(rsa.generate_private_key(65537, _BITS))

    @classmethod
    def load(cls, path: Path) -> SigningKey:
        try:
            key = serialization.load_pem_private_key(path.read_bytes(), None)
        except ValueError, TypeError:
            key = None
        if not isinstance(key, rsa.RSAPrivateKey) or key.key_size != _BITS:
            raise MingaError(
                f"{path} is not a code-signing key; use the one that `minga init` made"
            )
        return cls(key)

    def pem(self) -> str:
        return self._key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        ).decode()

    def public_text(self) -> str:
        numbers = self._key.public_key().public_numbers()
        return f"{_BITS}\n{_hex_block(numbers.n.to_bytes(_BYTES) + numbers.e.to_bytes(_BYTES))}"

    def sign(self, digest: str) -> str:
        return _hex_block(self._key.sign(digest.encode(), padding.PKCS1v15(), utils.NoDigestInfo()))


def is_signed(public_text: str, digest: str, signature: str) -> bool:
    numbers = _from_hex_block(public_text.partition("\n")[2])
    modulus, exponent = int.from_bytes(numbers[:_BYTES]), int.from_bytes(numbers[_BYTES:])
    key = rsa.RSAPublicNumbers(exponent, modulus).public_key()
    try:
        signed = key.recover_data_from_signature(
            _from_hex_block(signature), padding.PKCS1v15(), utils.NoDigestInfo()
        )
    except InvalidSignature:
        return False
    return signed == digest.encode()
