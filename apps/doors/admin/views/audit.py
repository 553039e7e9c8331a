"""The audit trail: its list and export, one row, and one execution."""

from datetime import UTC, datetime, timedelta
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
from django.http import HttpResponse, StreamingHttpResponse

from apps.access.projects import FIRST_PROJECT
from apps.audit.models import SecurityAudit
from apps.doors.admin.selectors import trail
from apps.doors.admin.visits import Visit, link, note_refusal
from apps.prompts.models import Run
from apps.review.filters import OUTCOMES, filter_values, parse_filter
from apps.review.operations import ExportAudit
from qinglong.core.refusals import Refusal, invalid

_CONTENT_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl; charset=utf-8"}


class Moment(msgspec.Struct, frozen=True):
    """A line of a timeline: a decision, or the end of an attempt."""

    at_ms: int
    row: SecurityAudit | None = None
    admitted: Run | None = None
    ended: Run | None = None


def events(visit: Visit) -> HttpResponse:
    given = filter_values(visit.request.GET.dict())
    today = datetime.now(UTC).date()
    form: dict[str, Any] = {
        "given": given,
        "outcomes": OUTCOMES,
        "recent_days": [today - timedelta(days=age) for age in range(8)],
    }
    try:
        wanted = parse_filter(given)
    except Refusal as refusal:
        status = note_refusal(visit.request, refusal)
        return visit.show("audit", "Audit trail", status=status, problem=refusal.message, **form)
    before_id = visit.number("before", default=0)
    found = trail.search(
        caller=visit.caller, project_id=visit.project_id, wanted=wanted, before_id=before_id
    )
    query = {"project": visit.project_id, **given}
    return visit.show(
        "audit",
        "Audit trail",
        found=found,
        query=query,
        export_url=link("export", **query),
        newest_url=before_id and link("audit", **query),
        older_url=found.next_before_id and link("audit", **query, before=found.next_before_id),
        **form,
    )


def export(visit: Visit) -> StreamingHttpResponse:
    if (file_format := visit.request.POST.get("format", "")) not in _CONTENT_TYPES:
        raise invalid("The format is csv or jsonl.")
    fields: dict[str, Any] = filter_values(visit.request.GET.dict()) | {"format": file_format}
    fields |= {
        "project_id": visit.project_id or FIRST_PROJECT,
        "all_projects": not visit.project_id,
    }
    pieces = ExportAudit(**fields).perform(visit.caller)
    # Without the mark, Excel reads UTF-8 in the local code page.
    content = chain(["\ufeff"], pieces) if file_format == "csv" else pieces
    name = f"audit-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.{file_format}"
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return StreamingHttpResponse(content, _CONTENT_TYPES[file_format], headers=headers)


def event(visit: Visit, row_id: int) -> HttpResponse:
    found = trail.read_event(caller=visit.caller, project_id=visit.project_id, row_id=row_id)
    return visit.show("event", f"Row {row_id}", event=found, row=found.entry.row)


def execution(visit: Visit) -> HttpResponse:
    found = trail.read_execution(
        caller=visit.caller, project_id=visit.one_project(), request_id=visit.text("request_id")
    )
    run = found.attempts[0]
    admitted_by = {attempt.audit_event_id: attempt for attempt in found.attempts}
    moments = [
        Moment(row.occurred_at_ms, row, admitted=admitted_by.get(row.event_id))
        for row in reversed(found.rows)
    ]
    moments += [
        Moment(each.finished_at_ms, ended=each) for each in found.attempts if each.finished_at_ms
    ]
    return visit.show(
        "execution",
        f"Execution {run.request_id}",
        run=run,
        took_ms=run.finished_at_ms and not run.lost and run.finished_at_ms - run.admitted_at_ms,
        receipts=found.receipts,
        timeline=sorted(moments, key=attrgetter("at_ms")),
    )
