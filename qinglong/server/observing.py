"""Gives each request an id, one log line and its place in the metrics."""

import logging
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator

from django.http import HttpRequest, HttpResponseBase, StreamingHttpResponse

from apps.doors.rest.authentication import LOG_FIELDS, REQUEST_ID
from qinglong.core.redaction import holds_secret
from qinglong.server import metrics
from qinglong.server.proxies import Respond

# A caller who stops reading must not hold a place for ever.
SEND_TIMEOUT_SECONDS = 30

_CALLERS_ID = re.compile(r"[A-Za-z0-9._:-]{1,128}")

logger = logging.getLogger("qinglong.requests")


def observe(respond: Respond) -> Respond:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        started = time.perf_counter()
        request.META[REQUEST_ID] = _fit_or_new(request.META.get("HTTP_X_REQUEST_ID", ""))
        request.META[LOG_FIELDS] = {}
        if socket := request.META.get("gunicorn.socket"):
            socket.settimeout(SEND_TIMEOUT_SECONDS)
        response = respond(request)
        # Again, since this request may be the first to learn of a key.
        response["x-request-id"] = request.META[REQUEST_ID] = _fit_or_new(request.META[REQUEST_ID])

        def finish() -> None:
            _record(request, response.status_code, time.perf_counter() - started)

        if isinstance(response, StreamingHttpResponse):
            response.streaming_content = _then(response, finish)
        else:
            finish()
        return response

    return middleware


def _fit_or_new(request_id: str) -> str:
    fits = _CALLERS_ID.fullmatch(request_id) and not holds_secret(request_id)
    return request_id if fits else str(uuid.uuid4())


def _then(response: StreamingHttpResponse, finish: Callable[[], None]) -> Iterator[bytes]:
    def chunks(content: Iterable[bytes]) -> Iterator[bytes]:
        try:
            yield from content
        finally:
            finish()

    return chunks(iter(response))


def _record(request: HttpRequest, status: int, seconds: float) -> None:
    # The route's name and not its path, which can hold anything, such as an invitation's secret.
    match = request.resolver_match
    fields = {
        "request_id": request.META[REQUEST_ID],
        "address": request.META["REMOTE_ADDR"],
        "route": (match.namespace or match.url_name) if match else "other",
        "status": status,
        "ms": round(seconds * 1000, 1),
        **request.META[LOG_FIELDS],
    }
    fields.pop("run", None)
    metrics.count(fields, seconds)
    logger.info("request", extra={"fields": fields})
