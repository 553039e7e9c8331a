"""A worker's places for calls in flight, and its room for what they hold."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings

from qinglong.core.refusals import Reason, Refusal

# Requests up to this size are bounded by the places, so large ones cannot shut them out.
_SMALL_BYTES = 64 * 1024

_calls: Counter[object] = Counter()
_bytes: Counter[object] = Counter()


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
    for holder in limits:
        _calls[holder] += 1
    try:
        yield
    finally:
        for holder in limits:
            _calls[holder] -= 1


class Room:
    """The bytes that one request holds. No project takes the last fifth of the worker's room."""

    def __init__(self, project_id: str) -> None:
        self._holders = ["worker", ("project", project_id)]
        self._size = 0

    def grow_to(self, size: int) -> None:
        if size <= max(self._size, _SMALL_BYTES):
            return
        room = settings.QL3_MAX_HELD_MIB * 1024 * 1024
        for holder, limit in zip(self._holders, [room, room - room // 5], strict=True):
            # A request that is alone always fits, or else no wait would help it.
            if 0 < (others := _bytes[holder] - self._size) > limit - size:
                message = f"This worker already holds {others:,} bytes of large requests."
                raise Refusal(
                    Reason.CAPACITY_EXCEEDED, message, hint="Send the same request again."
                )
        self._resize(size)

    def close(self) -> None:
        self._resize(0)

    def _resize(self, size: int) -> None:
        if size != self._size:
            _bytes.update(dict.fromkeys(self._holders, size - self._size))
            self._size = size
