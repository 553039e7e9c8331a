"""A unified diff as lines to show, with the changed words of each marked."""

import re
from difflib import SequenceMatcher
from itertools import groupby, islice, pairwise, takewhile

import msgspec

from qinglong.core.concurrency import in_turns

# Matching is quadratic, so a longer stretch between two differences is marked as a whole.
MAX_MATCHED_WORDS = 200
# Marks cost far more than the diff itself, so any further changed lines have only their colour.
MAX_MARKED_LINES = 2000

_KINDS = {"+": "added", "-": "removed", "@": "hunk"}
_WORD = re.compile(r"[A-Za-z0-9_]+|.", re.DOTALL)


class Line(msgspec.Struct):
    kind: str
    # Each is some text, and whether it has changed.
    pieces: list[tuple[str, bool]]


def lines_of(diff: str, old: int | str, new: int | str) -> list[Line]:
    headers = (f"--- {old}/", f"+++ {new}/", "--- /dev/null", "+++ /dev/null")
    lines = [
        Line("file" if text.startswith(headers) else _KINDS.get(text[:1], "same"), [(text, False)])
        for text in diff.split("\n")[:-1]
    ]
    # "\ No newline at end of file" can stand between a line and its replacement.
    content = (line for line in lines if not line.pieces[0][0].startswith("\\"))
    blocks = [list(block) for _, block in groupby(content, lambda line: line.kind)]
    replacements = (
        pair
        for removed, added in pairwise(blocks)
        if (removed[0].kind, added[0].kind) == ("removed", "added")
        for pair in zip(removed, added, strict=False)
    )
    for before, after in in_turns(islice(replacements, MAX_MARKED_LINES)):
        _mark_changes(before, after)
    return lines


def _mark_changes(before: Line, after: Line) -> None:
    old, new = (_WORD.findall(line.pieces[0][0][1:]) for line in (before, after))
    start = _common_length(old, new)
    end = _common_length(old[start:][::-1], new[start:][::-1])
    old_middle, new_middle = old[start : len(old) - end], new[start : len(new) - end]
    old_changed, new_changed = (set(range(start, len(words) - end)) for words in (old, new))
    if max(len(old_middle), len(new_middle)) <= MAX_MATCHED_WORDS:
        matcher = SequenceMatcher(None, old_middle, new_middle)
        for in_old, in_new, size in matcher.get_matching_blocks():
            if size > 1:  # A lone space is no likeness.
                old_changed -= set(range(start + in_old, start + in_old + size))
                new_changed -= set(range(start + in_new, start + in_new + size))
    before.pieces, after.pieces = _pieces("-", old, old_changed), _pieces("+", new, new_changed)


def _common_length(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new)))


def _pieces(sign: str, words: list[str], changed: set[int]) -> list[tuple[str, bool]]:
    runs = groupby(enumerate(words), lambda each: each[0] in changed)
    return [(sign, False), *(("".join(word for _, word in run), is_new) for is_new, run in runs)]
