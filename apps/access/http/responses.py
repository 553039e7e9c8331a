"""JSON responses, and refusals as HTTP."""

import msgspec
from django.http import HttpRequest, HttpResponse
from msgspec import UNSET, UnsetType

from qinglong.core.hints import Hint
from qinglong.core.refusals import TEMPORARY_REASONS, Reason, Refusal, Spent


class HttpRefusal(Refusal):
    """A refusal of the HTTP exchange itself, which has its own status and QingLong code."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        reason: Reason = Reason.INVALID_REQUEST,
        hint: Hint | None = None,
    ) -> None:
        super().__init__(reason, message, hint=hint, code=code)
        self.status = status


class RefusalBody(msgspec.Struct):
    """Match on `reason`. `code` is QingLong's name for the error. Executions add `spent`."""

    code: str
    reason: Reason
    message: str
    hint: str | None
    spent: Spent | UnsetType = UNSET


def json_response(document: object, *, status: int = 200) -> HttpResponse:
    content = msgspec.json.encode(document)
    headers = {"content-length": len(content), "cache-control": "no-store"}
    return HttpResponse(content, "application/json; charset=utf-8", status, headers=headers)


def status_of(refusal: Refusal) -> int:
    return refusal.status if isinstance(refusal, HttpRefusal) else refusal.reason.http_status


def refusal_response(refusal: Refusal, body: object) -> HttpResponse:
    response = json_response(body, status=status_of(refusal))
    if refusal.spent in (Spent.YES, Spent.MAYBE):
        response["x-should-retry"] = "false"
    if refusal.retry_after_seconds or refusal.reason in TEMPORARY_REASONS:
        response["retry-after"] = refusal.retry_after_seconds or 1
    if refusal.reason is Reason.AUTHENTICATION_REQUIRED:
        response["www-authenticate"] = "Bearer"
    return response


def route_not_found(request: HttpRequest, exception: Exception | None = None) -> HttpResponse:
    code = "route_not_found" if request.path.startswith("/api/v3/") else "not_found"
    hint = "See /api/v3/docs. The prompt routes exist only with `ql3 serve --ai`."
    return _plain(HttpRefusal(404, code, "There is no such route.", hint=hint))


def bad_request(request: HttpRequest, exception: Exception | None = None) -> HttpResponse:
    hint = "If the server is reached by name, set QL3_PUBLIC_URL."
    return _plain(
        HttpRefusal(400, "invalid_url", "The request or its host is not valid.", hint=hint)
    )


def internal_error(request: HttpRequest) -> HttpResponse:
    message = "The server failed. Its log has the details, under this x-request-id."
    response = _plain(HttpRefusal(500, "internal_error", message, reason=Reason.UNAVAILABLE))
    response["x-should-retry"] = "false"
    return response


def _plain(refusal: HttpRefusal) -> HttpResponse:
    return refusal_response(refusal, refusal.document(str(refusal.code)))
