"""Sharing a gevent worker between requests, and deadlines for work that has no timeout."""

import select
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, TypeVar

_LARGE_BYTES = 256 * 1024
# About what an ordinary request needs between its own waits. After a pause of zero, gevent may
# resume this request fifty times before it looks at any socket.
_PAUSE_SECONDS = 0.005
_TURN_SECONDS = 0.025

T = TypeVar("T")


def yield_to_other_requests() -> None:
    """Requests switch only where one waits, so long work must pause. Hold no transaction."""
    if _is_under_gevent():
        time.sleep(_PAUSE_SECONDS)


def yield_after_bytes(size: int) -> None:
    """After one pass over this many bytes."""
    if size > _LARGE_BYTES:
        yield_to_other_requests()


def in_turns(items: Iterable[T]) -> Iterator[T]:
    """For a loop that may be long. It pauses now and then."""
    pause_at = time.monotonic() + _TURN_SECONDS
    for item in items:
        if time.monotonic() > pause_at:
            yield_to_other_requests()
            pause_at = time.monotonic() + _TURN_SECONDS
        yield item


def is_readable(connection: Any) -> bool:
    poller = _blocking_poll()()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(0))


@cache
def _blocking_poll() -> Any:
    """gevent's own goes once round its loop, even when told not to wait."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original("select", "poll") if monkey else select.poll


def watchdog(seconds: float, interrupt: Callable[[], None]) -> AbstractContextManager[None]:
    """Call `interrupt` from elsewhere if the block is still running after `seconds`.

    An interrupt under way is waited for, or it could reach a connection that has gone to another
    request.
    """
    return (_by_greenlet if _is_under_gevent() else _by_thread)(seconds, interrupt)


def _is_under_gevent() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("socket"))


@contextmanager
def _by_thread(seconds: float, interrupt: Callable[[], None]) -> Iterator[None]:
    timer = threading.Timer(seconds, interrupt)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


@contextmanager
def _by_greenlet(seconds: float, interrupt: Callable[[], None]) -> Iterator[None]:
    """A timer of the event loop, which is cheaper than starting a thread for each block."""
    import gevent

    fired = []
    with gevent.get_hub().loop.timer(seconds) as timer:
        timer.start(lambda: fired.append(gevent.spawn(interrupt)), update=True)
        try:
            yield
        finally:
            timer.stop()
            for greenlet in fired:
                greenlet.join()
