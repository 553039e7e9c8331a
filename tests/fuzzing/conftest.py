"""Each test here feeds a parser damaged input. It may refuse that, and may fail in no other way.

For a long run, QL3_TEST_FUZZ_SECONDS gives each test's CPU time, and QL3_TEST_FUZZ_SEED the seed.
"""

import itertools
import os
import random
import time
import traceback

import pytest

from qinglong.core.refusals import Refusal
from tests.support.mutations import as_bytes, mutated_value

_MAX_KEPT = 300


@pytest.fixture
def fuzz():
    return _fuzz


def _fuzz(feed, samples, *, count, mutate=mutated_value):
    """`feed` must take each sample. What it takes of the damaged ones is damaged further."""
    for sample in samples:
        feed(sample)
    chance = random.Random(int(os.environ.get("QL3_TEST_FUZZ_SEED", 1)))
    kept, findings, tried, refused = list(samples), {}, 0, 0
    for _ in _turns(count):
        damaged = chance.choice(chance.choice([samples, kept]))
        for _ in range(chance.choice([1, 1, 2, 3])):
            damaged = mutate(chance, damaged, samples) if _is_handy(damaged) else damaged
        tried += 1
        try:
            feed(damaged)
        except Refusal:
            refused += 1
        except (KeyboardInterrupt, pytest.fail.Exception):
            raise
        except BaseException as error:  # noqa: BLE001  A panic in Rust is no Exception.
            findings.setdefault(_place_of(error), []).append((damaged, error))
        else:
            if _is_handy(damaged):
                kept = [*kept[-_MAX_KEPT:], damaged]
    print(f"{tried} inputs, {refused} refused")
    if findings:
        pytest.fail("\n\n".join(itertools.starmap(_described, findings.items())), pytrace=False)
    assert 0 < refused < tried


def _is_handy(value):
    """Further damage to a huge or a deep value would only slow the search down."""
    content = as_bytes(value)
    return len(content) < 12_000 and b"[" * 20 not in content


def _turns(count):
    if seconds := float(os.environ.get("QL3_TEST_FUZZ_SECONDS", 0)):
        until = time.process_time() + seconds
        return iter(lambda: time.process_time() < until, False)
    return range(count)


def _place_of(error):
    frames = traceback.extract_tb(error.__traceback__)
    *_, last = (each for each in frames if "/lib/python" not in each.filename)
    return f"{type(error).__name__} at {last.filename}:{last.lineno}"


def _described(place, cases):
    smallest, error = min(cases, key=lambda case: len(as_bytes(case[0])))
    return f"{place}: {ascii(str(error))[:200]}\n{len(cases)} inputs, such as {smallest!a:.2500}"
