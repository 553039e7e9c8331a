"""Members, one subject's role history, and tokens."""

from django.http import HttpResponse

from apps.doors.admin.selectors import access
from apps.doors.admin.visits import Visit


def members(visit: Visit) -> HttpResponse:
    page = access.page_of_members(
        caller=visit.caller, project_id=visit.one_project(), number=visit.number("page", default=1)
    )
    return visit.show("members", "Members", page=page)


def subject(visit: Visit) -> HttpResponse:
    name = visit.text("name")
    history = access.read_history(caller=visit.caller, project_id=visit.one_project(), name=name)
    return visit.show("subject", name, history=history, name=name)


def tokens(visit: Visit) -> HttpResponse:
    page = access.page_of_tokens(
        caller=visit.caller,
        project_id=visit.one_project(),
        credential_id=visit.text("id"),
        number=visit.number("page", default=1),
    )
    return visit.show("tokens", "Tokens", page=page, is_narrowed=bool(visit.text("id")))
