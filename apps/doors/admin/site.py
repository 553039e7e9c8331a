"""The admin site. It registers no model: every page reads, and every action calls, a service."""

from typing import Any

from django.contrib.admin import AdminSite
from django.http import HttpRequest, HttpResponseBase
from django.urls import URLPattern, URLResolver, path, re_path
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from apps.doors.admin.views import (
    access,
    actions,
    audit,
    entrance,
    logins,
    overview,
    packages,
    usage,
)
from apps.doors.admin.visits import View, Visit, note_refusal, notice
from qinglong.core.database import storage_errors
from qinglong.core.hints import project_to_name
from qinglong.core.identifiers import ID
from qinglong.core.refusals import Refusal

_TITLES = {403: "No access", 404: "Not found", 409: "It has changed", 503: "Unavailable"}


class ReviewSite(AdminSite):
    def has_permission(self, request: HttpRequest) -> bool:
        return request.user.is_authenticated

    def get_urls(self) -> list[URLPattern | URLResolver]:
        page, action = self._page, self._action
        return [
            path("sign-in/", _entrance(entrance.sign_in), name="login"),
            path("sign-out/", _entrance(entrance.sign_out), name="logout"),
            path("invitation/<secret>/", _entrance(entrance.accept), name="invitation"),
            path("login-approval/", action(logins.approve), name="login-approval"),
            path("", page(overview.overview), name="index"),
            path("audit/", page(audit.events), name="audit"),
            path("audit/export/", action(audit.export, ["POST"]), name="export"),
            path("audit/<int:row_id>/", page(audit.event), name="event"),
            path("execution/", page(audit.execution), name="execution"),
            path("members/", page(access.members), name="members"),
            path("members/history/", page(access.subject), name="subject"),
            path("members/change/", action(actions.change_role), name="change-role"),
            path("members/revoke/", action(actions.revoke_role), name="revoke-role"),
            path("tokens/", page(access.tokens), name="tokens"),
            path("tokens/revoke/", action(actions.revoke_token), name="revoke-token"),
            path("packages/", page(packages.packages), name="packages"),
            path("packages/history/", page(packages.history), name="package"),
            path("packages/templates/", page(packages.templates), name="templates"),
            path("packages/diff/", page(packages.diff), name="diff"),
            path("packages/withdraw/", action(actions.withdraw), name="withdraw"),
            path("providers/", page(usage.providers), name="providers"),
            path("budgets/", page(usage.budgets), name="budgets"),
            re_path("", _entrance(entrance.not_found)),
        ]

    def _page(self, view: View) -> View:
        return self._action(view, ["GET"])

    def _action(self, view: View, methods: list[str] | None = None) -> View:
        def visited(request: HttpRequest, **arguments: Any) -> Any:
            visit = Visit(request)
            try:
                return view(visit, **arguments)
            except Refusal as refusal:
                status = note_refusal(request, refusal)
                title = _TITLES.get(status, "That cannot be done")
                hint = refusal.hint_text(project_to_name(ID.or_none(visit.project_id or "")))
                return visit.show("refusal", title, status=status, refusal=refusal, hint=hint)

        return _entrance(self.admin_view(visited), methods)


def _entrance(view: View, methods: list[str] | None = None) -> View:
    """A view that anybody can reach. Even reading the session may find the database down."""

    @never_cache
    @require_http_methods(methods or ["GET", "POST"])
    def guarded(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        try:
            with storage_errors():
                return view(request, **arguments)
        except Refusal as refusal:
            status = note_refusal(request, refusal)
            return notice(request, "Unavailable", refusal.message, status=status)

    return guarded
