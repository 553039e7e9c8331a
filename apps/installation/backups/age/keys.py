"""age's keys as text, which is Bech32 (BIP 173): a prefix, `1`, the key and a checksum."""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

SECRET_PREFIX = "AGE-SECRET-KEY-"
_PUBLIC_PREFIX = "age"
_ALPHABET = "qpzry9x8gf2tvdw0s3jn54khce6mua7l"
_GENERATOR = (0x3B6A57B2, 0x26508E6D, 0x1EA119FA, 0x3D4233DD, 0x2A1462B3)
# 256 bits of key and four of padding, at five bits a character.
_KEY_CHARACTERS = 52


def secret_text(key: X25519PrivateKey) -> str:
    return _encode(SECRET_PREFIX.lower(), key.private_bytes_raw()).upper()


def public_text(key: X25519PublicKey) -> str:
    return _encode(_PUBLIC_PREFIX, key.public_bytes_raw())


def parse_secret(text: str) -> X25519PrivateKey:
    """Raise ValueError unless it is a whole key."""
    return X25519PrivateKey.from_private_bytes(_decode(SECRET_PREFIX.lower(), text))


def parse_public(text: str) -> X25519PublicKey:
    """Raise ValueError unless it is a whole key."""
    key = X25519PublicKey.from_public_bytes(_decode(_PUBLIC_PREFIX, text))
    X25519PrivateKey.generate().exchange(key)  # Refuses a point that would keep nothing secret.
    return key


def _encode(prefix: str, key: bytes) -> str:
    digits = _to_digits(int.from_bytes(key) << 4, _KEY_CHARACTERS)
    spread = [*(ord(each) >> 5 for each in prefix), 0, *(ord(each) & 31 for each in prefix)]
    checksum = _to_digits(_remainder([*spread, *digits, 0, 0, 0, 0, 0, 0]) ^ 1, 6)
    return f"{prefix}1" + "".join(_ALPHABET[digit] for digit in digits + checksum)


def _decode(prefix: str, text: str) -> bytes:
    number = 0
    for character in text.lower().removeprefix(f"{prefix}1")[:_KEY_CHARACTERS]:
        number = number << 5 | _ALPHABET.index(character)
    key = (number >> 4).to_bytes(32)
    if _encode(prefix, key) != text.lower():
        raise ValueError("its checksum is wrong")
    return key


def _to_digits(number: int, count: int) -> list[int]:
    return [number >> 5 * place & 31 for place in reversed(range(count))]


def _remainder(digits: list[int]) -> int:
    remainder = 1
    for digit in digits:
        overflow, remainder = remainder >> 25, (remainder & 0x1FFFFFF) << 5 ^ digit
        for bit, term in enumerate(_GENERATOR):
            if overflow >> bit & 1:
                remainder ^= term
    return remainder
