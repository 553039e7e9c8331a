"""Keeping a key out of the manifest, which is not encrypted, and which operators can list."""

import re
from collections.abc import Iterator
from urllib.parse import unquote_plus

from qinglong.core.redaction import without_secrets
from qinglong.core.refusals import invalid

_NAMES_A_SECRET = re.compile(
    r"key|token|sig|signature|auth|authorization|credentials?"
    r"|.*((api|access|secret|subscription)key|(api|access|auth|bearer|session)token|secret|password)"
)
_QUERY_PAIR = re.compile(r"(?<=[?&])([^=&]*)=[^&]*")


def refuse_misplaced_key(settings: object) -> None:
    if holds_misplaced_key(settings):
        raise invalid(
            "A provider's URL and options must not hold a key: they are stored unencrypted.",
            hint="Leave it out, and pipe it to --key-stdin.",
        )


def holds_misplaced_key(settings: object) -> bool:
    return any(_looks_secret(*each) for each in _named_texts("", settings))


def url_without_keys(url: str) -> str:
    """For showing a URL from a manifest that was written by hand, or by an earlier version."""
    masked = _QUERY_PAIR.sub(
        lambda pair: f"{pair[1]}=..." if _is_secret_name(pair[1]) else pair[0], url
    )
    return without_secrets(masked)


def _looks_secret(name: str, text: str) -> bool:
    return bool(text) and (_is_secret_name(name) or url_without_keys(text) != text)


def _is_secret_name(name: str) -> bool:
    return bool(_NAMES_A_SECRET.fullmatch(re.sub(r"[^a-z]", "", unquote_plus(name).lower())))


def _named_texts(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, list):
        for item in value:
            yield from _named_texts(name, item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield "", key
            yield from _named_texts(key, item)
