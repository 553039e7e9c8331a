import re

from hypothesis import given
from hypothesis import strategies as st

from apps.gateway.reasoning import without_leading_block

FRAGMENTS = st.sampled_from(["<think>", "</think>", "<", "think>", "</", " ", "\n", "a", ""])


@given(st.lists(FRAGMENTS, max_size=12))
def test_how_a_text_is_split_does_not_matter(pieces):
    expected = re.sub(r"\A\s*<think>.*?(</think>\s*|\Z)", "", "".join(pieces), flags=re.DOTALL)

    assert "".join(without_leading_block(iter(pieces))) == expected
