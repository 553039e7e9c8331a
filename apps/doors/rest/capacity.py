"""A worker's places for calls in flight."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings

from qinglong.core.refusals import Reason, Refusal

_calls: Counter[object] = Counter()


@contextmanager
def holding_a_place(project_id: str, identity_id: int) -> Iterator[None]:
    """No project or caller takes the last fifth, so that one cannot shut out all the others."""
    places = settings.QL3_MAX_CALLS
    share = places - places // 5
    limits = {
        "worker": ("This worker already has {} calls in flight.", places),
        ("project", project_id): ("This project already has {} calls in flight here.", share),
        ("caller", identity_id): ("You already have {} calls in flight here.", share),
    }
    for holder, (message, limit) in limits.items():
        if _calls[holder] >= limit:
            hint = "Send the same request again."
            raise Refusal(Reason.CAPACITY_EXCEEDED, message.format(limit), hint=hint)
    _calls.update(limits.keys())
    try:
        yield
    finally:
        _calls.subtract(limits.keys())
