"""What a check reports."""

import shlex
from collections.abc import Iterator

import msgspec

from qinglong.core.refusals import Refusal


class Finding(msgspec.Struct, frozen=True, rename="camel"):
    message: str
    fix: str
    # Worth knowing, but it may well be meant, so it does not fail the examination.
    is_note: bool = False


Findings = Iterator[Finding]


def from_refusal(refusal: Refusal, *, fix: str) -> Finding:
    """The refusal's own hint is the better fix, unless it only sends the reader here."""
    hint = refusal.hint_text()
    return Finding(refusal.message, hint if hint and "ql3 doctor" not in hint else fix)


def pasteable(*words: object) -> str:
    """A line that is safe to paste, whatever the names in it hold."""
    return shlex.join(map(str, words))
