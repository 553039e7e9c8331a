"""Combining two people's changes to the same files. Where they clash, both are kept and marked."""

import io
from collections.abc import Iterator, Mapping

from apps.formats.line_matching import LineMatcher

MINE, BETWEEN, THEIRS = "<<<<<<< yours\n", "=======\n", ">>>>>>> theirs\n"


def merge_files(
    base: Mapping[str, str], mine: Mapping[str, str], theirs: Mapping[str, str]
) -> dict[str, str]:
    """A file that one removed and the other changed is kept."""
    merged = {}
    for path in sorted({*mine, *theirs}):
        old, ours, other = base.get(path), mine.get(path), theirs.get(path)
        if ours is not None and other is not None:
            merged[path] = _merge_text(old or "", ours, other)
        elif (kept := mine[path] if other is None else other) != old:
            merged[path] = kept
    return merged


def conflict_lines(text: str) -> list[int]:
    """Where each conflict begins. If only its last mark is left, that counts too."""
    lines = list(enumerate(_lines(text + "\n"), 1))
    first, last = ([number for number, line in lines if line == mark] for mark in (MINE, THEIRS))
    return first or last


def _merge_text(base: str, mine: str, theirs: str) -> str:
    if mine in (base, theirs):
        return theirs
    if theirs == base:
        return mine
    # One more line end, so that a last line without one is like any other.
    old, ours, other = (_lines(text + "\n") for text in (base, mine, theirs))
    merged: list[str] = []
    for stretch in _stretches(old, ours, other):
        merged += _merge_stretch(*stretch)
    return "".join(merged).removesuffix("\n")


def _stretches(
    old: list[str], ours: list[str], other: list[str]
) -> Iterator[tuple[list[str], list[str], list[str]]]:
    """The three texts, cut before and after each line that neither side has changed."""
    in_ours, in_other = _kept_lines(old, ours), _kept_lines(old, other)
    kept = [(at, in_ours[at], in_other[at]) for at in sorted(in_ours.keys() & in_other.keys())]
    old_at = our_at = other_at = 0
    for old_end, our_end, other_end in [*kept, (len(old), len(ours), len(other))]:
        yield old[old_at:old_end], ours[our_at:our_end], other[other_at:other_end]
        yield [], old[old_end : old_end + 1], []
        old_at, our_at, other_at = old_end + 1, our_end + 1, other_end + 1


def _merge_stretch(old: list[str], ours: list[str], other: list[str]) -> list[str]:
    if ours in (old, other):
        return other
    if other == old:
        return ours
    if len(old) == len(ours) == len(other) > 1:  # Neighbouring lines were reworded.
        rows = zip(old, ours, other, strict=True)
        return [line for was, one, two in rows for line in _merge_stretch([was], [one], [two])]
    return [MINE, *ours, BETWEEN, *other, THEIRS]


def _kept_lines(old: list[str], new: list[str]) -> dict[int, int]:
    blocks = LineMatcher(old, new).get_matching_blocks()
    return {start + step: moved + step for start, moved, size in blocks for step in range(size)}


def _lines(text: str) -> list[str]:
    return io.StringIO(text).readlines()
