"""What every page shares: who is looking, at which project, and how a refusal is shown."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.urls import reverse

from apps.access.callers import BySession, Caller, Door
from apps.access.roles import Permission
from apps.doors.admin.selectors import access
from apps.doors.rest.authentication import LOG_FIELDS, REQUEST_ID
from qinglong.core.refusals import Refusal, invalid


class Visit:
    """A signed-in request. What it knows of roles only shapes the page: the services decide."""

    def __init__(self, request: HttpRequest) -> None:
        self.request = request
        self.caller = caller_of(request, identity_id=request.user.pk)
        self.projects = access.reviewable_projects(self.caller)
        # None stands for all of them.
        self.project_id = request.GET.get("project") or None
        if self.project_id is None and len(self.projects) == 1:
            [self.project_id] = self.projects

    def one_project(self) -> str:
        """For a page that cannot span projects. No other role opens a project in the admin."""
        self.project_id = self.project_id or next(iter(self.projects), None)
        if self.project_id is None or self.project_id not in self.projects:
            access.require_reviewer(self.caller, self.project_id)
        assert self.project_id
        return self.project_id

    def text(self, name: str) -> str:
        return self.request.GET.get(name, "")

    def number(self, name: str, *, default: int | None = None) -> int:
        text = self.request.GET.get(name, "")
        if not text and default is not None:
            return default
        if not re.fullmatch(r"[0-9]{1,18}", text):
            raise invalid(f'"{name}" must be a whole number.')
        return int(text)

    def show(self, template: str, title: str, *, status: int = 200, **facts: Any) -> HttpResponse:
        held = self.projects.get(self.project_id or "", frozenset())
        frame = {
            "title": title,
            "projects": list(self.projects),
            "project": self.project_id if held else None,
            "may_manage_access": Permission.POLICY_MANAGE in held,
            "may_manage_packages": Permission.PACKAGE_MANAGE in held,
            "may_read_templates": Permission.TEMPLATE_READ in held,
        }
        return render(self.request, f"console/{template}.html", frame | facts, status=status)


View = Callable[..., HttpResponseBase]


def caller_of(request: HttpRequest, *, identity_id: int | None = None) -> Caller:
    return Caller(
        door=Door.ADMIN,
        proof=BySession(identity_id),
        request_id=request.META[REQUEST_ID],
        source_address=request.META["REMOTE_ADDR"],
    )


def link(page: str, *path: object, **query: object) -> str:
    """Names go in the query, since they can hold slashes and dots."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return reverse(f"admin:{page}", args=path) + (f"?{given}" if given else "")


def notice(request: HttpRequest, title: str, message: str, *, status: int) -> HttpResponse:
    """A page that needs neither a session nor the database."""
    facts = {"title": title, "message": message}
    return render(request, "console/notice.html", facts, status=status)


def note_refusal(request: HttpRequest, refusal: Refusal) -> int:
    """Put it in the request's log line, and return the status to answer with."""
    request.META[LOG_FIELDS]["reason"] = refusal.reason
    return refusal.reason.http_status
