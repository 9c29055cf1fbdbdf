"""Code signing as clients check it: RSA-1024 over the hex MD5 of a file, with no DigestInfo.

The key size and the digest are fixed by the client.
"""

from itertools import batched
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


def _numbers_in(key_text: str) -> list[int]:
    """BOINC's keys start with the modulus and the public exponent. A private one goes on."""
    data = _from_hex_block(key_text.strip().partition("\n")[2])
    return [int.from_bytes(bytes(part)) for part in batched(data, _BYTES, strict=False)]


def _private_key_of_boinc(key_text: str) -> rsa.RSAPrivateKey:
    n, e, d, *_ = _numbers_in(key_text)
    p, q = rsa.rsa_recover_prime_factors(n, e, d)
    shortcuts = rsa.rsa_crt_dmp1(d, p), rsa.rsa_crt_dmq1(d, q), rsa.rsa_crt_iqmp(p, q)
    return rsa.RSAPrivateNumbers(p, q, d, *shortcuts, rsa.RSAPublicNumbers(e, n)).private_key()


def _public_text(modulus: int, exponent: int) -> str:
    return f"{_BITS}\n{_hex_block(modulus.to_bytes(_BYTES) + exponent.to_bytes(_BYTES))}"


def read_public_key(path: Path) -> str:
    try:
        return _public_text(*_numbers_in(path.read_text()))
    except ValueError, TypeError:
        raise MingaError(f"{path} is not a public key of {_BITS} bits") from None


class SigningKey:
    def __init__(self, key: rsa.RSAPrivateKey) -> None:
        self._key = key

    @classmethod
    def generate(cls) -> SigningKey:
        return cls(rsa.generate_private_key(65537, _BITS))

    @classmethod
    def load(cls, path: Path) -> SigningKey:
        content = path.read_bytes()
        try:
            if content.startswith(b"%d" % _BITS):
                key: object = _private_key_of_boinc(content.decode())
            else:
                key = serialization.load_pem_private_key(content, None)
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
        return _public_text(numbers.n, numbers.e)

    def sign(self, digest: str) -> str:
        return _hex_block(self._key.sign(digest.encode(), padding.PKCS1v15(), utils.NoDigestInfo()))


def is_signed(public_text: str, digest: str, signature: str) -> bool:
    modulus, exponent = _numbers_in(public_text)
    key = rsa.RSAPublicNumbers(exponent, modulus).public_key()
    try:
        signed = key.recover_data_from_signature(
            _from_hex_block(signature), padding.PKCS1v15(), utils.NoDigestInfo()
        )
    except InvalidSignature, ValueError:
        return False
    return signed == digest.encode()
