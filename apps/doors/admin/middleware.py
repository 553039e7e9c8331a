"""Holds the admin's pages to our own host name, and sets their content security policy."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponseBase

Respond = Callable[[HttpRequest], HttpResponseBase]

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def protect_pages(respond: Respond) -> Respond:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        if not request.path_info.startswith(("/admin/", "/static/")):
            return respond(request)
        request.get_host()  # Refuses a host that is not ours.
        response = respond(request)
        response["content-security-policy"] = CONTENT_SECURITY_POLICY
        return response

    return middleware
