"""Showing other people's text on a terminal, where a control character would be a command."""

import re
from collections.abc import Iterable, Sequence

# C0 and C1 controls but tab and newline, direction overrides, and undecodable bytes.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """For a cell, where a line break would let the text pose as a row of its own."""
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str) -> str:
    lines = [["-" if cell in (None, "") else one_line(str(cell)) for cell in row] for row in rows]
    if not lines:
        return empty
    lines.insert(0, [heading.upper() for heading in headings])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def facts(pairs: dict[str, object]) -> str:
    """One aligned line for each fact that has a value."""
    width = max(map(len, pairs))
    return "\n".join(
        f"{label:<{width}}  {value}" for label, value in pairs.items() if value is not None
    )
