"""An age file's header, which gives the file's own key to each recipient."""

import base64
import hmac
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

VERSION_LINE = b"age-encryption.org/v1\n"
MAX_HEADER_BYTES = 64 * 1024

_STANZA = rb"-> ([!-~]+(?: [!-~]+)*)\n((?:[A-Za-z0-9+/]{64}\n)*[A-Za-z0-9+/]{0,63})\n"
_HEADER = re.compile(
    rb"(?P<signed>%b(?:%b)+---) (?P<mac>[A-Za-z0-9+/]{43})\n" % (re.escape(VERSION_LINE), _STANZA)
)
# Each wrapping key is used once.
_ZERO_NONCE = bytes(12)


class Altered(Exception):
    """The file is cut short, or is not as it was written."""


class WrongKey(Exception):
    """The file is for other keys."""


def make_header(file_key: bytes, recipients: Sequence[X25519PublicKey]) -> bytes:
    signed = VERSION_LINE
    for recipient in recipients:
        ephemeral = X25519PrivateKey.generate()
        share = ephemeral.public_key().public_bytes_raw()
        wrapper = _wrapper(ephemeral.exchange(recipient), share, recipient)
        wrapped = wrapper.encrypt(_ZERO_NONCE, file_key, None)
        signed += b"-> X25519 %b\n%b\n" % (_to_base64(share), _to_base64(wrapped))
    signed += b"---"
    return b"%b %b\n" % (signed, _to_base64(_mac(file_key, signed)))


def recipient_types(file: IO[bytes]) -> set[str]:
    return {words[0].decode() for words, _ in _stanzas(_read_header(file))}


def read_file_key(file: IO[bytes], keys: Sequence[X25519PrivateKey]) -> bytes:
    """Leave the file at the end of its header."""
    header = _read_header(file)
    for (kind, *arguments), body in _stanzas(header):
        if kind == b"X25519" and (file_key := _unwrap(arguments, body, keys)):
            if not hmac.compare_digest(_mac(file_key, header["signed"]), _32_bytes(header["mac"])):
                raise Altered
            return file_key
    raise WrongKey


def derive_key(secret: bytes, salt: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt, purpose).derive(secret)


def _read_header(file: IO[bytes]) -> re.Match[bytes]:
    file.seek(0)
    if not (header := _HEADER.match(file.read(MAX_HEADER_BYTES))):
        raise Altered
    file.seek(header.end())
    return header


def _stanzas(header: re.Match[bytes]) -> list[tuple[list[bytes], bytes]]:
    return [(line.split(), body) for line, body in re.findall(_STANZA, header["signed"])]


def _unwrap(arguments: list[bytes], body: bytes, keys: Sequence[X25519PrivateKey]) -> bytes | None:
    if len(arguments) != 1:
        raise Altered
    share, wrapped = _32_bytes(arguments[0]), _32_bytes(body)
    for key in keys:
        try:
            secret = key.exchange(X25519PublicKey.from_public_bytes(share))
        except ValueError:  # The secret would be all zeros.
            raise Altered from None
        with suppress(InvalidTag):
            return _wrapper(secret, share, key.public_key()).decrypt(_ZERO_NONCE, wrapped, None)
    return None


def _wrapper(secret: bytes, share: bytes, recipient: X25519PublicKey) -> ChaCha20Poly1305:
    salt = share + recipient.public_bytes_raw()
    return ChaCha20Poly1305(derive_key(secret, salt, b"age-encryption.org/v1/X25519"))


def _mac(file_key: bytes, signed: bytes) -> bytes:
    return hmac.digest(derive_key(file_key, b"", b"header"), signed, "sha256")


def _to_base64(content: bytes) -> bytes:
    return base64.b64encode(content).rstrip(b"=")


def _32_bytes(text: bytes) -> bytes:
    """The format allows one spelling of each value, so the last character's spare bits are 0."""
    if not re.fullmatch(rb"[A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]", text):
        raise Altered
    return base64.b64decode(text + b"=")
