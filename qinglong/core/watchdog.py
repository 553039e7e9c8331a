"""A deadline for blocking work that has no timeout of its own."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from django.conf import settings


def watchdog(seconds: float, interrupt: Callable[[], None]) -> AbstractContextManager[None]:
    """Call `interrupt` from elsewhere if the block is still running after `seconds`.

    An interrupt under way is waited for, or it could reach a connection that has gone to another
    request.
    """
    return (_by_greenlet if settings.QL3_SERVING else _by_thread)(seconds, interrupt)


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
