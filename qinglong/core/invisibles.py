"""Spelling out the characters that a reviewer cannot see, but a model reads."""

import re

# Controls but tab and newline, what Unicode calls default-ignorable, and spaces that pass for
# U+0020. The ideographic space is left alone: it is plainly wider, and common in Chinese.
INVISIBLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\xa0\xad\u034f\u061c\u115f\u1160\u1680\u17b4\u17b5\u180b-\u180f"
    r"\u2000-\u200f\u2028-\u202f\u205f-\u206f\u2800\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0"
    r"\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)


_SPELLED = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")


def spell_out(text: str) -> str:
    text = unlike_a_spelling(text)
    return INVISIBLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def unlike_a_spelling(text: str) -> str:
    """Somebody may have typed such a spelling, so its backslash is spelled out too."""
    return _SPELLED.sub(_told_apart, text)


def _told_apart(typed: re.Match[str]) -> str:
    meant = chr(int(typed[1][1:], 16))
    return f"\\x5c{typed[1]}" if meant == "\\" or INVISIBLE.match(meant) else typed[0]
