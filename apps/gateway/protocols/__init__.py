"""Provider protocols. Each is a module with the members of `Protocol`, and does no I/O."""

import importlib
import typing
from collections.abc import Iterable, Iterator
from typing import Any

from apps.gateway.calls import Call, Reply
from apps.gateway.events import Event
from apps.providers.manifest import Provider


class Protocol(typing.Protocol):
    def url(self, provider: Provider) -> str: ...

    def headers(self, provider: Provider, key: str | None) -> dict[str, str]: ...

    def body(self, call: Call) -> dict[str, Any]:
        """Raises a Failure that has spent nothing, for what the protocol cannot carry."""

    def read_whole(self, body: str, reply: Reply) -> Iterator[Event]:
        """Yield what the model wrote, and note all else in `reply`."""

    def read_stream(self, chunks: Iterable[str], reply: Reply) -> Iterator[Event]:
        """The same from a stream. It sets `reply.finish` only if the answer has ended."""


def protocol_named(api: str) -> Protocol:
    return typing.cast(Protocol, importlib.import_module(f"{__name__}.{api}"))
