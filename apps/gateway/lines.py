"""Connections to providers, each held to one total deadline.

httpx times each read on its own, so a trickling reply would never end. A Line holds a single
connection and knows its socket, which is shut down when the deadline passes.
"""

import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from typing import Any

import httpx

from apps.secrets.routes import Route
from qinglong.core.watchdog import watchdog

CONNECT_TIMEOUT_SECONDS = 10
# A connection that the provider has just closed fails like a lost answer, and uses up the id.
MAX_IDLE_SECONDS = 0.9


class Line:
    def __init__(self, origin: str, route: Route) -> None:
        self.way = (origin, route)
        self.idle_since = 0.0
        self.sent = False
        self.expired = False
        self._socket: socket.socket | None = None
        self._transport = httpx.HTTPTransport(
            verify=_tls_context(route.ca_certificates, secure=origin.startswith("https:")),
            proxy=route.proxy_url or None,
            trust_env=False,
        )

    @contextmanager
    def post(
        self, url: str, headers: dict[str, str], body: bytes, *, seconds: float
    ) -> Iterator[httpx.Response]:
        """Send once: the transport neither retries nor follows redirects."""
        self.sent = self.expired = False
        timeout = {"connect": min(seconds, CONNECT_TIMEOUT_SECONDS)}
        extensions = {"timeout": timeout, "trace": self._trace}
        request = httpx.Request(
            "POST", _parsed(url), headers=headers, content=body, extensions=extensions
        )
        with (
            watchdog(seconds, self._expire),
            closing(self._transport.handle_request(request)) as response,
        ):
            yield response

    def close(self) -> None:
        self._transport.close()

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = details["return_value"].get_extra_info("socket")
        elif event.endswith("send_request_headers.started"):
            if self.expired:
                raise httpx.ConnectTimeout("The deadline passed while connecting.")
            # A proxy's CONNECT passes here too, and is not yet the call.
            self.sent = details["request"].method == b"POST"

    def _expire(self) -> None:
        self.expired = True
        if self._socket:
            with suppress(OSError):
                # Not SSLSocket's own method, which drops TLS before it closes.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


_parsed = lru_cache(maxsize=128)(httpx.URL)

_idle: list[Line] = []
_idle_lock = threading.Lock()


@contextmanager
def borrow_line(origin: str, route: Route) -> Iterator[Line]:
    line = _take_idle((origin, route)) or Line(origin, route)
    try:
        yield line
    except BaseException:
        line.close()
        raise
    if line.expired:
        line.close()
        return
    with _idle_lock:
        line.idle_since = time.monotonic()
        _idle.append(line)


def close_lines() -> None:
    with _idle_lock:
        while _idle:
            _idle.pop().close()


def _take_idle(way: tuple[str, Route]) -> Line | None:
    oldest_usable = time.monotonic() - MAX_IDLE_SECONDS
    with _idle_lock:
        while _idle and _idle[0].idle_since < oldest_usable:
            _idle.pop(0).close()
        for index in reversed(range(len(_idle))):
            if _idle[index].way == way:
                return _idle.pop(index)
    return None


@lru_cache(maxsize=32)
def _tls_context(ca_certificates: str, *, secure: bool) -> ssl.SSLContext:
    if ca_certificates:
        return ssl.create_default_context(cadata=ca_certificates)
    if secure:
        return httpx.create_ssl_context(trust_env=False)
    # httpx insists on a context. This one trusts nobody, and saves loading every CA.
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
