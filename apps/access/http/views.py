"""The base of every REST view: it names the caller, and renders what a service refuses."""

from typing import Any, ClassVar

from django.http import HttpRequest, HttpResponse
from rest_framework.exceptions import MethodNotAllowed
from rest_framework.request import Request
from rest_framework.views import APIView

from apps.access.callers import Caller, Door
from apps.access.http.bodies import has_body
from apps.access.http.responses import HttpRefusal, refusal_response, status_of
from apps.access.throttle import is_flooding
from apps.access.tokens import Token
from qinglong.core.hints import project_to_name
from qinglong.core.identifiers import ID
from qinglong.core.refusals import Reason, Refusal, invalid

# Keys that the server's middleware and the views share in `request.META`.
REQUEST_ID = "ql3.request_id"
LOG_FIELDS = "ql3.log_fields"


class GuardedView(APIView):
    """Hand `self.caller` to a service: the service's guard authenticates, decides and audits."""

    # QingLong's code for each status of this route. Any other gives the refusal's reason.
    codes: ClassVar[dict[int, str]] = {}
    query_names: ClassVar[frozenset[str]] = frozenset()

    http_method_names = ["get", "post", "put", "delete"]
    caller: Caller

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        """In place of DRF's negotiation, authentication and permissions."""
        scheme, _, token = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
        self.caller = Caller(
            door=Door.HTTP,
            token=Token.parse(token.strip()) if scheme.lower() == "bearer" else None,
            malformed=self._malformed(request._request),
            request_id=request.META[REQUEST_ID],
            source_address=request.META["REMOTE_ADDR"],
        )

    def handle_exception(self, exc: Exception) -> HttpResponse:  # type: ignore[override]
        if isinstance(exc, MethodNotAllowed):
            exc = HttpRefusal(405, "method_not_allowed", "This route does not take that method.")
        if not isinstance(exc, Refusal):
            raise exc
        if exc.reason is Reason.AUTHENTICATION_REQUIRED and is_flooding(self.caller):
            message = "Too many requests from this address have carried no valid token."
            exc = HttpRefusal(
                429, "authentication_rate_limited", message, reason=Reason.CAPACITY_EXCEEDED
            )
        return self.refuse(exc)

    def refuse(self, refusal: Refusal) -> HttpResponse:
        return refusal_response(refusal, self.describe(refusal))

    def describe(self, refusal: Refusal) -> object:
        self.acknowledge(refusal)
        code = refusal.code or self.codes.get(status_of(refusal), refusal.reason)
        return refusal.document(code, self.project_for_hints)

    @property
    def project_for_hints(self) -> str | None:
        return project_to_name(ID.or_none(self.kwargs.get("project_id", "")))

    def acknowledge(self, refusal: Refusal) -> None:
        """Before a refusal is described, in whatever form."""
        self.note(reason=refusal.reason)

    def note(self, **fields: object) -> None:
        """Add to this request's log line. Never anything that was said."""
        self.request.META[LOG_FIELDS].update(fields)

    def _malformed(self, request: HttpRequest) -> Refusal | None:
        if request.method in {"GET", "DELETE"} and has_body(request):
            return invalid(f"A {request.method} request takes no body.")
        if request.META.get("QUERY_STRING") and not request.GET.keys() <= self.query_names:
            known = ", ".join(sorted(self.query_names)) or "none"
            message = f"The query has an unknown name. This route takes: {known}."
            return HttpRefusal(400, "invalid_route_query", message)
        return None
