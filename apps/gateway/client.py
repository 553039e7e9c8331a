"""One call to a provider: sent at most once, bounded in time and size, and classified."""

import ssl
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import httpx
import msgspec

from apps.gateway import bodies
from apps.gateway.calls import Call, Failure, OutputLimitReached, Reply, bad_reply, cut_short
from apps.gateway.connections import ProviderConnection, borrow_connection
from apps.gateway.errors import ProviderError, failure_for
from apps.gateway.events import Event, text_in
from apps.gateway.protocols import Protocol, protocol_named
from apps.gateway.reasoning import after_unopened_reasoning, without_reasoning
from apps.gateway.truncation import check_nothing_was_cut, needs_ollamas_own_api
from apps.secrets.routes import Route
from qinglong.core.clock import now_ms
from qinglong.core.hints import suggest
from qinglong.core.identifiers import MODEL_NAME
from qinglong.core.refusals import Reason, Spent
from qinglong.core.sharing import give_way_after

_MAX_SIDE_BYTES = 64 * 1024
_OUR_HEADERS = {
    "content-type": "application/json",
    "accept-encoding": "identity",
    "user-agent": "qinglong-prompts",
}


class ProviderCall:
    """Iterate over `pieces()` for the answer's text, then read `reply`. Raises only Failure."""

    def __init__(self, call: Call, *, key: str | None, route: Route, deadline_at_ms: int) -> None:
        self.reply = Reply()
        self._call = call
        self._key = key
        self._route = route
        self._deadline_at_ms = deadline_at_ms
        self._protocol = protocol_named(call.provider.api)
        self._headers = _OUR_HEADERS | self._protocol.headers(call.provider, key)
        self.sent = False

    def pieces(self) -> Generator[str, None, None]:
        with borrow_connection(self._call.provider.origin, self._route) as connection:
            seconds = (self._deadline_at_ms - now_ms()) / 1000
            if seconds <= 0:
                raise self._late(sent=False)
            try:
                with connection.within(seconds):
                    yield from self._exchange(connection)
            except (httpx.TransportError, httpx.InvalidURL, OSError) as error:
                raise self._broken(connection, error) from None
            except Failure:
                # The shutdown at the deadline can look like a reply that ended early.
                if connection.expired:
                    raise self._late(sent=connection.sent) from None
                raise
            finally:
                self.sent = connection.sent
        self._check_reply()

    def _exchange(self, connection: ProviderConnection) -> Iterator[str]:
        call, fetch = self._call, partial(self._fetch, connection)
        is_long_for_ollama = needs_ollamas_own_api(call, fetch)
        protocol = protocol_named("ollama") if is_long_for_ollama else self._protocol
        body = msgspec.json.encode(protocol.body(call))
        give_way_after(len(body))
        with connection.post(protocol.url(call.provider), self._headers, body) as response:
            if not response.is_success:
                error = ProviderError.parse(response.status_code, _side_body(response))
                raise failure_for(error, call, response.headers)
            try:
                for piece in self._collect(self._answer_in(response, protocol)):
                    connection.gathers_pieces = True  # Only now: the first must not wait.
                    yield piece
            except (msgspec.DecodeError, httpx.DecodingError, UnicodeError, RecursionError):
                raise bad_reply("is not in the form that its protocol promises") from None
        connection.gathers_pieces = False
        check_nothing_was_cut(call, self.reply, fetch)

    def _answer_in(self, response: httpx.Response, protocol: Protocol) -> Iterator[str]:
        call, reply = self._call, self.reply
        # Some servers answer in one piece even when asked to stream.
        if bodies.is_stream(response):
            pieces = text_in(self._streamed(response, protocol), call, reply)
            return without_reasoning(pieces, call, reply)
        body = bodies.read_whole(response, call.provider.max_response_bytes)
        events = protocol.read_whole(body.decode(errors="replace"), reply)
        text = "".join(text_in(events, call, reply))
        return without_reasoning(iter([after_unopened_reasoning(text, call, reply)]), call, reply)

    def _streamed(self, response: httpx.Response, protocol: Protocol) -> Iterator[Event]:
        chunks = bodies.read_events(response, self._call.provider.max_response_bytes)
        try:
            yield from protocol.read_stream(chunks, self.reply)
        except httpx.TransportError:
            # Once the model has finished, only the usage can be lost.
            if self.reply.finish is None:
                raise
        if self.reply.finish is None:
            raise cut_short()

    def _collect(self, pieces: Iterator[str]) -> Iterator[str]:
        texts, size = [], 0
        for text in filter(None, pieces):
            self._check_size(size := size + len(text.encode()))
            texts.append(text)
            yield text
        self._check_size(size + sum(len(call.arguments.encode()) for call in self.reply.tool_calls))
        self.reply.text = after_unopened_reasoning("".join(texts), self._call, self.reply)

    def _check_size(self, size: int) -> None:
        if size > (limit := self._call.max_output_bytes):
            message = f"The answer is larger than the limit of {limit} bytes."
            raise Failure(Reason.POLICY_REJECTED, message, spent=Spent.YES, usage=self.reply.usage)

    def _fetch(self, connection: ProviderConnection, url: str) -> Any:
        try:
            with connection.get(url, self._headers) as response:
                body = _side_body(response)
            return msgspec.json.decode(body) if response.is_success else None
        except (httpx.TransportError, OSError, ValueError, RecursionError):
            return None

    def _check_reply(self) -> None:
        reply = self.reply
        reply.finish = "tool_calls" if reply.tool_calls else reply.finish or "stop"
        echoed = reply.echoed_model or ""
        if not MODEL_NAME.fits(echoed) or (self._key and self._key in echoed):
            reply.echoed_model = None
        if reply.text.strip() or reply.tool_calls:
            return
        if reply.finish == "length":
            raise OutputLimitReached(
                Reason.PROVIDER_BAD_REPLY,
                "The model used up its token limit, or was stopped, before it began to answer.",
                spent=Spent.YES,
                hint="Raise --max-output-tokens, and use a new request id.",
                usage=reply.usage,
            )
        reason, problem = Reason.PROVIDER_BAD_REPLY, "The model's answer is blank."
        if reply.finish == "content_filter":
            reason = Reason.PROVIDER_REJECTED
            problem = "The model or its filter declined to answer."
        raise Failure(reason, problem, spent=Spent.YES, usage=reply.usage)

    def _broken(self, connection: ProviderConnection, error: Exception) -> Failure:
        name = self._call.provider.name
        if connection.expired:
            return self._late(sent=connection.sent)
        if connection.sent:
            message = f"The connection to provider {name} broke. The model may have run."
            return Failure(Reason.OUTCOME_UNKNOWN, message, is_providers_fault=True)
        problem = "cannot be reached" + (" through its proxy" if self._route.proxy_url else "")
        hint = suggest(
            "provider update", name, "--proxy", "URL", lead="Check its URL. To go through a proxy:"
        )
        if _is_certificate_error(error):
            problem = "has a certificate that is not trusted"
            hint = suggest(
                "provider update", name, "--ca-file", "PEM", lead="If it has a private CA:"
            )
        message = f"Provider {name} {problem}."
        return Failure(Reason.PROVIDER_UNREACHABLE, message, spent=Spent.NO, hint=hint)

    def _late(self, *, sent: bool) -> Failure:
        name = self._call.provider.name
        if sent:
            message = f"Provider {name} did not finish before the deadline. The model may have run."
            return Failure(Reason.DEADLINE_EXCEEDED, message, hint="Allow a longer timeout.")
        message = f"The deadline passed before provider {name} was reached."
        return Failure(
            Reason.DEADLINE_EXCEEDED, message, spent=Spent.NO, hint="Allow a longer timeout."
        )


def _side_body(response: httpx.Response) -> bytes:
    """Of an error or a look-up. The status says enough, so one that cannot be read is empty."""
    with suppress(Failure, httpx.RequestError):
        return bodies.read_whole(response, _MAX_SIDE_BYTES)
    return b""


def _is_certificate_error(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
