"""One execution on behalf of an HTTP request: its place within capacity, and its stream."""

import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from threading import BoundedSemaphore

import msgspec
from django.conf import settings
from django.http import StreamingHttpResponse

from apps.access.http.views import GuardedView
from apps.prompts.execution import execution
from apps.prompts.requests import Request, Target
from apps.prompts.results import Result
from qinglong.core.identifiers import ID
from qinglong.core.refusals import Reason, Refusal, invalid

_places = BoundedSemaphore(settings.QL3_MAX_CALLS)

_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


class Exchange:
    """Making one runs the execution up to its admission, so a refusal until then is raised here."""

    def __init__(
        self, view: GuardedView, about: Target | str, read_request: Callable[[], Request]
    ) -> None:
        self._view = view
        self._read_request = read_request
        with ExitStack() as self._cleanup:
            self._steps = execution(caller=view.caller, about=about, read_request=self._take_place)
            self._cleanup.enter_context(closing(self._steps))
            first = next(self._steps)
            self.replay = first if isinstance(first, Result) else None
            assert not isinstance(first, str)
            self.run = first.run if isinstance(first, Result) else first
            if self.replay is None:
                self._cleanup = self._cleanup.pop_all()

    def result(self) -> Result:
        return next(step for step in self.steps() if isinstance(step, Result))

    def steps(self) -> Iterator[str | Result]:
        """The answer's pieces, then the result."""
        if self.replay:
            if self.replay.text:
                yield self.replay.text
            yield self.replay
            return
        with self._cleanup:
            for step in self._steps:
                if isinstance(step, Result):
                    break
                yield str(step)
        assert isinstance(step, Result)
        self._view.note(input_tokens=step.run.input_tokens, output_tokens=step.run.output_tokens)
        yield step

    def close(self) -> None:
        self._cleanup.close()

    def _take_place(self) -> Request:
        # Only now, so that neither a stranger nor a slow sender holds a place.
        self.request = self._read_request()
        self._view.note(execution_id=self.request.request_id)
        if not _places.acquire(blocking=False):
            message = f"This worker already has {settings.QL3_MAX_CALLS} calls in flight."
            raise Refusal(Reason.CAPACITY_EXCEEDED, message, hint="Send the same request again.")
        self._cleanup.callback(_places.release)
        return self.request


class EventStream(StreamingHttpResponse):
    def __init__(self, exchange: Exchange, events: Generator[bytes, None, None]) -> None:
        headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
        super().__init__(events, content_type="text/event-stream; charset=utf-8", headers=headers)
        self._exchange = exchange

    def close(self) -> None:
        """The server calls this however the response ends, even if the caller has left."""
        try:
            self._exchange.close()
        finally:
            super().close()


def event(name: str, document: object) -> bytes:
    # Clients that split lines as Python does would break a JSON string at these three.
    data = msgspec.json.encode(document).decode().translate(_LINE_BREAKS)
    return f"event: {name}\ndata: {data}\n\n".encode()


def request_id_of(view: GuardedView, in_body: str | None = None) -> str:
    """The id that the caller chose, or a new one. It has no slash, so that a URL can name it."""
    in_header = view.request.META.get("HTTP_IDEMPOTENCY_KEY")
    if in_header is not None:
        in_header = in_header.removeprefix('"').removesuffix('"')
    chosen = {each for each in (in_header, in_body) if each is not None}
    if len(chosen) > 1:
        raise invalid("Idempotency-Key and requestId differ.")
    return ID.check(chosen.pop(), "request id") if chosen else str(uuid.uuid4())
