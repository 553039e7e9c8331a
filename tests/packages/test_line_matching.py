import difflib
import random

from apps.formats import line_matching
from apps.formats.merging import merge_files
from apps.formats.sources import diff_files


def test_a_diff_is_written_as_difflib_writes_it():
    chance = random.Random(0)
    for _ in range(500):
        old = [f"{chance.randrange(30)}\n" for _ in range(chance.choice([0, 1, 5, 40]))]
        new = list(old)
        for _ in range(chance.randrange(4)):
            at = chance.randrange(len(new) + 1)
            new[at : at + chance.randrange(3)] = ["new\n"] * chance.randrange(3)

        diff = diff_files({"a": "".join(old)}, {"a": "".join(new)}, 1, 2)

        assert diff == "".join(difflib.unified_diff(old, new, "1/a", "2/a"))


def test_a_long_list_of_reworded_examples_is_matched_line_by_line():
    """difflib alone would take minutes."""
    chance = random.Random(0)
    old = "".join(f"Q: {number}\nA: {chance.randrange(150)}\n" for number in range(8000))
    new = old.replace("Q:", "Question:")

    diff = diff_files({"a": old}, {"a": new}, 1, 2)
    merged = merge_files({"a": old}, {"a": new}, {"a": f"{old}Be brief.\n"})

    assert diff.count("\n A: ") == 8000
    assert merged == {"a": f"{new}Be brief.\n"}


def test_a_search_that_was_cut_short_loses_no_line(monkeypatch):
    monkeypatch.setattr(line_matching, "MAX_SEARCH_STEPS", 0)
    old = [f"{number}\n" for number in range(100)]
    new = [*old[:2], *["new\n"] * 50, *old[2:]]

    lines = diff_files({"a": "".join(old)}, {"a": "".join(new)}, 1, 2).splitlines(True)[3:]

    assert [line[1:] for line in lines if line[0] != "+"] == old
    assert [line[1:] for line in lines if line[0] != "-"] == new
