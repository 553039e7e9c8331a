"""Prometheus metrics, summed over the workers. No label comes from a caller."""

import hmac
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess

from apps.doors.rest.responses import refusal_response
from qinglong.core.refusals import Reason, Refusal

_REQUESTS = Counter("ql3_requests", "Requests answered.", ["route", "status"])
_SECONDS = Histogram(
    "ql3_request_seconds",
    "Time until the end of the response.",
    ["route"],
    buckets=[0.01, 0.05, 0.25, 1, 5, 15, 60, 120, 600],
)
_REFUSALS = Counter("ql3_refusals", "Requests refused or failed.", ["reason"])
_TOKENS = Counter("ql3_tokens", "Tokens that providers reported for answers.", ["direction"])


def count(fields: dict[str, Any], seconds: float) -> None:
    """Count a request by the fields of its log line."""
    _REQUESTS.labels(fields["route"], fields["status"]).inc()
    _SECONDS.labels(fields["route"]).observe(seconds)
    if "reason" in fields:
        _REFUSALS.labels(fields["reason"]).inc()
    for direction in ("input", "output"):
        if tokens := fields.get(f"{direction}_tokens"):
            _TOKENS.labels(direction).inc(tokens)


@require_safe
def export(request: HttpRequest) -> HttpResponse:
    presented = request.META.get("HTTP_AUTHORIZATION", "").encode()
    token = settings.QL3_METRICS_TOKEN
    if not (token and hmac.compare_digest(presented, f"Bearer {token}".encode())):
        refusal = Refusal(Reason.AUTHENTICATION_REQUIRED, "Metrics need QL3_METRICS_TOKEN.")
        return refusal_response(refusal, refusal.document(refusal.reason))
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return HttpResponse(generate_latest(registry), "text/plain; version=0.0.4; charset=utf-8")
