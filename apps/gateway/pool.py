"""Reusing connections to providers, without risking a request id.

A call sent just as the provider closes an idle connection fails like a lost answer, and uses up
its id. So a connection is reused only well inside the time for which that provider has been seen
to leave one open. One that is too old to use is kept, since it shows how long that time is.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from apps.gateway.calls import Failure
from apps.gateway.connections import ProviderConnection
from apps.secrets.networks import Network

# No server that keeps connections at all closes them sooner.
_ALWAYS_SAFE_SECONDS = 0.9
_SAFE_SHARE = 2 / 3
# That share of this is well below the minutes after which a NAT drops a connection in silence.
_MAX_IDLE_SECONDS = 90
# After a reused connection broke, what was seen of its provider is not trusted for this long.
_WARY_SECONDS = 3600
# With this many calls in flight, waking up for each piece of each stream would cost too much.
_BUSY_CALLS = 8


class _Pool:
    """The idle connections to one origin, oldest first."""

    def __init__(self) -> None:
        self.idle: list[ProviderConnection] = []
        self.seen_open_seconds = 0.0
        self._wary_until = 0.0

    def take(self) -> ProviderConnection | None:
        if self.idle and self.idle[-1].idle_seconds > _ALWAYS_SAFE_SECONDS:
            self._look_at_idle()
        return self.idle.pop() if self.idle and self._is_safe(self.idle[-1]) else None

    def start_over(self, *, is_wary: bool) -> None:
        """A call got no reply. The idle connections may be just as dead, though they look open."""
        self.close_older_than(0)
        self.seen_open_seconds = 0
        if is_wary:
            self._wary_until = time.monotonic() + _WARY_SECONDS

    def close_older_than(self, seconds: float) -> None:
        while self.idle and self.idle[0].idle_seconds >= seconds:
            self.idle.pop(0).close()

    def _is_safe(self, connection: ProviderConnection) -> bool:
        trusted_seconds = self.seen_open_seconds if time.monotonic() > self._wary_until else 0
        return connection.idle_seconds <= min(
            max(_ALWAYS_SAFE_SECONDS, _SAFE_SHARE * trusted_seconds),
            _SAFE_SHARE * connection.announced_idle_seconds,
        )

    def _look_at_idle(self) -> None:
        for connection in list(self.idle):
            seconds = connection.idle_seconds
            if connection.is_open():
                self.seen_open_seconds = max(self.seen_open_seconds, seconds)
                continue
            if seconds < self.seen_open_seconds:  # The provider has become less patient.
                self.seen_open_seconds = 0
            self.idle.remove(connection)
            connection.close()


_pools: dict[tuple[str, Network], _Pool] = {}
_borrowed: set[ProviderConnection] = set()
_lock = threading.Lock()


@contextmanager
def borrow_connection(origin: str, network: Network) -> Iterator[ProviderConnection]:
    with _lock:
        for each in _pools.values():
            each.close_older_than(_MAX_IDLE_SECONDS)
        pool = _pools.setdefault((origin, network), _Pool())
        reused = pool.take()
    connection = reused or ProviderConnection(origin, network)
    _borrowed.add(connection)
    try:
        yield connection
    except BaseException as error:
        if connection.got_no_reply:
            # Not a timeout, nor a caller who hung up.
            has_broken = isinstance(error, Failure) and not connection.expired
            with _lock:
                pool.start_over(is_wary=has_broken and connection is reused)
        connection.close()
        raise
    finally:
        _borrowed.remove(connection)
    if connection.expired or connection.was_closed_here:
        connection.close()
        return
    with _lock:
        pool.idle.append(connection)


def is_busy() -> bool:
    return len(_borrowed) >= _BUSY_CALLS


def close_connections() -> None:
    with _lock:
        while _pools:
            _pools.popitem()[1].close_older_than(0)
