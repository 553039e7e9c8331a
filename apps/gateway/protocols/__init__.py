"""Provider protocols. Each is a module with the members of `Protocol`, and does no I/O."""

import importlib
import typing
from collections.abc import Iterable, Iterator
from typing import Any

from apps.gateway.calls import Call, Reply
from apps.gateway.errors import ProviderError
from apps.gateway.manifest import Provider


class Protocol(typing.Protocol):
    PATH: str

    def headers(self, provider: Provider, key: str | None) -> dict[str, str]: ...

    def body(self, call: Call) -> dict[str, Any]: ...

    def read_whole(self, body: bytes, reply: Reply) -> Iterator[str]:
        """Yield the answer's text, and note all else in `reply`."""

    def read_stream(self, events: Iterable[str], reply: Reply) -> Iterator[str]:
        """The same from the data of server-sent events. A stream that is cut short raises."""

    def is_validation(self, error: ProviderError) -> bool:
        """Whether this 400 proves that nothing was generated or billed."""


def protocol_for(provider: Provider) -> Protocol:
    return typing.cast(Protocol, importlib.import_module(f"{__name__}.{provider.api}"))
