"""Matching the lines of two texts, for a diff or a merge, at a bounded cost."""

from difflib import Match, SequenceMatcher
from itertools import accumulate

# Under half a second, and enough for dozens of scattered edits to the longest template.
MAX_SEARCH_STEPS = 3_000_000
_NEARBY_LINES = 16


class LineMatcher(SequenceMatcher[str]):
    """difflib searches all that is left for each match, which is cubic if lines repeat.

    Once that has cost too much, only the next few lines are searched. The result is still right,
    but may show some unchanged lines as replaced.
    """

    b2j: dict[str, list[int]]

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        steps = (1 + len(self.b2j.get(line, ())) for line in old)
        self._steps_before = list(accumulate(steps, initial=0))
        self._steps_left = MAX_SEARCH_STEPS

    def find_longest_match(  # type: ignore[override]
        self, alo: int, ahi: int, blo: int, bhi: int
    ) -> Match:
        self._steps_left -= self._steps_before[ahi] - self._steps_before[alo]
        if self._steps_left < 0:
            ahi, bhi = min(ahi, alo + _NEARBY_LINES), min(bhi, blo + _NEARBY_LINES)
        return super().find_longest_match(alo, ahi, blo, bhi)
