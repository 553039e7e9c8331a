"""Keeps the admin's middleware off the API's path, and sets its content security policy."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponseBase
from django.template.response import SimpleTemplateResponse
from django.urls import get_resolver

Respond = Callable[[HttpRequest], HttpResponseBase]

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def pages_only(respond: Respond) -> Respond:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        if not request.path_info.startswith(("/admin/", "/static/")):
            return _call_view(request)
        request.get_host()  # Refuses a host that is not ours.
        response = respond(request)
        response["content-security-policy"] = CONTENT_SECURITY_POLICY
        return response

    return middleware


def _call_view(request: HttpRequest) -> HttpResponseBase:
    match = request.resolver_match = get_resolver().resolve(request.path_info)
    response: HttpResponseBase = match.func(request, *match.args, **match.kwargs)
    return response.render() if isinstance(response, SimpleTemplateResponse) else response
