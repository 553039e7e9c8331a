"""Sharing a worker. Its requests take turns only where one waits, so long work must pause."""

import time

_LARGE_BYTES = 256 * 1024
# About what an ordinary request needs between its own waits.
_PAUSE_SECONDS = 0.005


def give_way() -> None:
    """Call with no transaction open."""
    time.sleep(_PAUSE_SECONDS)


def give_way_after(size: int) -> None:
    """After one pass over this many bytes."""
    if size > _LARGE_BYTES:
        give_way()
