"""One call to a provider: sent at most once, bounded in time and size, and classified."""

import ssl
from collections.abc import Generator, Iterator
from contextlib import suppress

import httpx
import msgspec
from httpx_sse import EventSource, SSEError

from apps.gateway.calls import Call, Failure, Reply, bad_reply
from apps.gateway.errors import ProviderError, failure_for
from apps.gateway.lines import Line, borrow_line
from apps.gateway.protocols import Protocol, protocol_for
from apps.gateway.reasoning import without_reasoning
from apps.secrets.routes import Route
from qinglong.core.clock import now_ms
from qinglong.core.identifiers import SLASHED_ID
from qinglong.core.refusals import Reason, Spent

_MAX_ERROR_BYTES = 64 * 1024
_OUR_HEADERS = {
    "content-type": "application/json",
    # No compression, so that the size limit is also a limit on memory.
    "accept-encoding": "identity",
    "user-agent": "qinglong-prompts",
}


class Exchange:
    """Iterate over `pieces()` for the answer's text, then read `reply`. Raises only Failure."""

    def __init__(self, call: Call, *, key: str | None, route: Route, deadline_at_ms: int) -> None:
        self.reply = Reply()
        self.sent = False
        self._call = call
        self._key = key
        self._route = route
        self._deadline_at_ms = deadline_at_ms

    def pieces(self) -> Generator[str, None, None]:
        call, protocol = self._call, protocol_for(self._call.provider)
        body = msgspec.json.encode(protocol.body(call))
        headers = _OUR_HEADERS | protocol.headers(call.provider, self._key)
        with borrow_line(call.provider.origin, self._route) as line:
            seconds = (self._deadline_at_ms - now_ms()) / 1000
            if seconds <= 0:
                raise self._late(sent=False)
            url = call.provider.url(protocol.PATH)
            try:
                with line.post(url, headers, body, seconds=seconds) as response:
                    yield from self._read(protocol, response)
            except (httpx.TransportError, httpx.InvalidURL, OSError) as error:
                raise self._broken(line, error) from None
            except Failure:
                # The shutdown at the deadline can look like a reply that ended early.
                if line.expired:
                    raise self._late(sent=True) from None
                raise
            finally:
                self.sent = line.sent
        self._check_reply()

    def _read(self, protocol: Protocol, response: httpx.Response) -> Iterator[str]:
        call = self._call
        if not response.is_success:
            error = ProviderError.parse(response.status_code, _error_body(response))
            raise failure_for(error, call, response.headers, protocol.is_validation)
        if response.headers.get("content-encoding", "identity") != "identity":
            raise bad_reply("is compressed, though we asked that it not be")
        response.stream = _CappedStream(response.stream, call.provider.max_response_bytes)
        texts, size = [], 0
        try:
            for text in without_reasoning(self._parse(protocol, response)):
                size += len(text.encode())
                if size > call.max_output_bytes:
                    message = (
                        f"The answer is larger than the limit of {call.max_output_bytes} bytes."
                    )
                    raise Failure(
                        Reason.POLICY_REJECTED, message, spent=Spent.YES, usage=self.reply.usage
                    )
                if text:
                    texts.append(text)
                    yield text
        except (msgspec.DecodeError, UnicodeError, RecursionError, SSEError):
            raise bad_reply("is not in the form that its protocol promises") from None
        self.reply.text = "".join(texts)

    def _parse(self, protocol: Protocol, response: httpx.Response) -> Iterator[str]:
        # Some servers answer in one piece even when asked to stream.
        if "text/event-stream" not in response.headers.get("content-type", ""):
            return protocol.read_whole(response.read(), self.reply)
        events = (event.data for event in EventSource(response).iter_sse() if event.data.strip())
        return protocol.read_stream(events, self.reply)

    def _check_reply(self) -> None:
        reply = self.reply
        echoed = reply.echoed_model or ""
        if not SLASHED_ID.fits(echoed) or (self._key and self._key in echoed):
            reply.echoed_model = None
        reason, hint = Reason.PROVIDER_BAD_REPLY, None
        if reply.finish not in {"stop", "length", "content_filter"}:
            problem = "The model stopped without finishing an answer."
        elif reply.text.strip():
            return
        elif reply.finish == "content_filter":
            reason, problem = (
                Reason.PROVIDER_REJECTED,
                "The model or its filter declined to answer.",
            )
        elif reply.finish == "length":
            problem = "The model used up its token limit before it began to answer."
            hint = "Raise --max-output-tokens, and use a new request id."
        else:
            problem = "The model's answer is blank."
        raise Failure(reason, problem, spent=Spent.YES, hint=hint, usage=reply.usage)

    def _broken(self, line: Line, error: Exception) -> Failure:
        name = self._call.provider.name
        if line.expired:
            return self._late(sent=line.sent)
        if line.sent:
            message = f"The connection to provider {name} broke. The model may have run."
            return Failure(Reason.OUTCOME_UNKNOWN, message)
        problem = "cannot be reached" + (" through its proxy" if self._route.proxy_url else "")
        hint = f"Check its URL. To go through a proxy: ql3 provider update {name} --proxy URL"
        if _is_certificate_error(error):
            problem = "has a certificate that is not trusted"
            hint = f"If it has a private CA: ql3 provider update {name} --ca-file PEM"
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


class _CappedStream(httpx.SyncByteStream):
    def __init__(self, stream: object, max_bytes: int) -> None:
        assert isinstance(stream, httpx.SyncByteStream)
        self._stream = stream
        self._max_bytes = max_bytes

    def __iter__(self) -> Iterator[bytes]:
        size = 0
        for chunk in self._stream:
            # While a call is queued, DeepSeek sends blank lines. Only the deadline ends those.
            kept = chunk if size else chunk.lstrip()
            size += len(kept)
            if size > self._max_bytes:
                raise bad_reply(f"is larger than the limit of {self._max_bytes} bytes")
            yield kept

    def close(self) -> None:
        self._stream.close()


def _error_body(response: httpx.Response) -> bytes:
    """The status has settled what was spent, so a body that cannot be read is merely empty."""
    response.stream = _CappedStream(response.stream, _MAX_ERROR_BYTES)
    with suppress(Failure, httpx.TransportError):
        return b"".join(response.iter_raw())
    return b""


def _is_certificate_error(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
