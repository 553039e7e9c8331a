"""Connections to providers, each held to one total deadline.

httpx times each read on its own, so a trickling reply would never end. A ProviderConnection
knows its socket, which is shut down when the deadline passes.
"""

import fcntl
import math
import re
import socket
import ssl
import sys
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

import httpx

from apps.gateway.calls import Failure
from apps.secrets.networks import Network
from qinglong.core.concurrency import is_readable, watchdog

CONNECT_TIMEOUT_SECONDS = 10
LOOKUP_TIMEOUT_SECONDS = 3
# Small enough that parsing one read never holds up other requests for long.
_READ_BYTES = 2048
# For a body that is parsed only once it is whole.
_BULK_READ_BYTES = 256 * 1024
_TURN_SECONDS = 0.003
# Not zero, after which gevent would run this again before it looked at any socket.
_PAUSE_SECONDS = 0.0001
# Waking up and writing cost more than parsing, so a busy worker takes a stream's pieces a few at a
# time. A piece waits half of this on average.
_GATHER_SECONDS = 0.05
# How long a finished answer may wait for the end of its reply.
_DRAIN_SECONDS = 0.02
_ANNOUNCED_IDLE = re.compile(r"\btimeout=([0-9]{1,9})")
_PROBE_AFTER_SECONDS = 30


class ProviderConnection:
    def __init__(self, origin: str, network: Network) -> None:
        self.sent = False
        self.got_no_reply = False
        self.expired = False
        self.gathers_pieces = False
        self.reads_in_bulk = False
        # How long the provider said that it leaves this connection open.
        self.announced_idle_seconds = math.inf
        self._connect_seconds: float = CONNECT_TIMEOUT_SECONDS
        self._busy_seconds, self._last_read_at = 0.0, time.monotonic()
        self._drain_until: float | None = None
        self._socket: socket.socket | None = None
        self._transport = httpx.HTTPTransport(
            verify=_tls_context(network.ca_certificates, secure=origin.startswith("https:")),
            proxy=network.proxy_url or None,
            trust_env=False,
            limits=httpx.Limits(keepalive_expiry=None),  # Our pool decides that.
        )

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self._last_read_at

    @property
    def was_closed_here(self) -> bool:
        return self._socket is None or self._socket.fileno() < 0

    def is_open(self) -> bool:
        """An idle connection has something to read only once the other end has closed it."""
        return not (self.was_closed_here or is_readable(self._socket))

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Hold all the requests of one call to a deadline."""
        self.sent = self.expired = self.gathers_pieces = self.reads_in_bulk = False
        self._connect_seconds = min(seconds, CONNECT_TIMEOUT_SECONDS)
        with watchdog(seconds, self._expire):
            yield

    def post(self, url: str, headers: dict[str, str], body: bytes) -> closing[httpx.Response]:
        """Send once: the transport neither retries nor follows redirects."""
        return self._send("POST", url, headers, body, read_seconds=None)

    def get(self, url: str, headers: dict[str, str]) -> closing[httpx.Response]:
        return self._send("GET", url, headers, None, read_seconds=LOOKUP_TIMEOUT_SECONDS)

    def drain(self, rest: Iterator[object]) -> None:
        """Read a stream past its last event, or the connection could not be used again."""
        self.gathers_pieces, self._drain_until = False, time.monotonic() + _DRAIN_SECONDS
        with suppress(httpx.RequestError, Failure):
            next(rest, None)
        self._drain_until = None

    def close(self) -> None:
        self._transport.close()

    def _send(
        self,
        method: str,
        url: str,
        headers: dict[str, str],
        body: bytes | None,
        *,
        read_seconds: float | None,
    ) -> closing[httpx.Response]:
        timeout = {"connect": self._connect_seconds, "read": read_seconds}
        extensions = {"timeout": timeout, "trace": self._trace}
        request = httpx.Request(
            method, _parsed(url), headers=headers, content=body, extensions=extensions
        )
        self.got_no_reply = True
        response = self._transport.handle_request(request)
        self.got_no_reply = False
        if announced := _ANNOUNCED_IDLE.search(response.headers.get("keep-alive", "")):
            self.announced_idle_seconds = int(announced[1])
        return closing(response)

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            stream = details["return_value"]
            self._socket = stream.get_extra_info("socket")
            _probe_when_silent(self._socket)  # httpx's `socket_options` do not reach a proxy's.
            stream.read = partial(self._read_in_turns, stream.read)
            stream.get_extra_info = partial(self._extra_info, stream.get_extra_info)
        elif event.endswith("send_request_headers.started"):
            if self.expired:
                raise httpx.ConnectTimeout("The deadline passed while connecting.")
            self._busy_seconds, self._last_read_at = 0.0, time.monotonic()
            # A proxy's CONNECT and a look-up pass here too, and are not the call.
            self.sent |= details["request"].method == b"POST"

    def _extra_info(self, look_up: Callable[[str], Any], name: str) -> Any:
        """httpcore asks this twice in each call, and would wait behind every other request."""
        return not self.is_open() if name == "is_readable" else look_up(name)

    def _read_in_turns(
        self, read: Callable[..., bytes], max_bytes: int, timeout: Any = None
    ) -> bytes:
        """A socket that always has more never waits, so a worker's other requests would starve."""
        self._busy_seconds += time.monotonic() - self._last_read_at
        if self.gathers_pieces and not self._has_unread_bytes():
            self._busy_seconds = 0.0
            time.sleep(-time.monotonic() % _GATHER_SECONDS)  # All streams wake together.
        elif self._busy_seconds > _TURN_SECONDS:
            self._busy_seconds = 0.0
            time.sleep(_PAUSE_SECONDS)
        if self._drain_until:
            timeout = self._drain_until - time.monotonic()
        if self.expired or (self._drain_until and timeout <= 0):
            raise httpx.ReadTimeout("The deadline passed.")
        try:
            size = _BULK_READ_BYTES if self.reads_in_bulk else min(max_bytes, _READ_BYTES)
            return read(size, timeout)
        finally:
            self._last_read_at = time.monotonic()

    def _has_unread_bytes(self) -> bool:
        assert self._socket
        if isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
            return True
        return any(fcntl.ioctl(self._socket, termios.FIONREAD, bytes(4)))

    def _expire(self) -> None:
        self.expired = True
        if self._socket:
            with suppress(OSError):
                # Not SSLSocket's own method, which drops TLS before it closes.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


_parsed = lru_cache(maxsize=128)(httpx.URL)


def _probe_when_silent(line: socket.socket) -> None:
    """Or a NAT would forget the connection while a model thinks, and the answer would be lost."""
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "darwin":
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPALIVE, _PROBE_AFTER_SECONDS)
    else:
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _PROBE_AFTER_SECONDS)


@lru_cache(maxsize=32)
def _tls_context(ca_certificates: str, *, secure: bool) -> ssl.SSLContext:
    if ca_certificates:
        return ssl.create_default_context(cadata=ca_certificates)
    if secure:
        return httpx.create_ssl_context(trust_env=False)
    # httpx insists on a context. This one trusts nobody, and saves loading every CA.
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
