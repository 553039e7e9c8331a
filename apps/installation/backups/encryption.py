"""Opening a backup's file, whether it is encrypted or not."""

from collections.abc import Callable, Sequence
from typing import IO

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from apps.installation.backups.age.header import VERSION_LINE, WrongKey, recipient_types
from apps.installation.backups.age.streams import decrypting
from qinglong.core.refusals import Refusal, invalid

AskForKeys = Callable[[], Sequence[X25519PrivateKey]]

_ARMOR = b"-----BEGIN AGE ENCRYPTED FILE-----"


def content_of(file: IO[bytes], ask_for_keys: AskForKeys) -> IO[bytes]:
    """Keys are asked for only if the file needs one."""
    start = file.read(len(_ARMOR))
    if start == _ARMOR:
        raise _needs_age("is in age's text form")
    if not start.startswith(VERSION_LINE):
        return file
    if "X25519" not in recipient_types(file):
        raise _needs_age("is encrypted to a passphrase, or to another kind of key")
    try:
        return decrypting(file, ask_for_keys())
    except WrongKey:
        raise invalid(
            "That recovery key does not open this backup.",
            hint="Use the key that the root had when the backup was taken.",
        ) from None


def _needs_age(cause: str) -> Refusal:
    hint = "Decrypt it with `age --decrypt`, and restore what that writes."
    return invalid(f"That file {cause}, which `ql3 restore` does not read.", hint=hint)
