"""Finding audit rows, by the table's indexes. Callers check the permission.

Each index begins with the project and orders one value's rows by time. So a search asks for one
project and one value at a time, and merges the answers.
"""

import heapq
from collections.abc import Collection, Iterator
from itertools import islice, product
from operator import attrgetter
from typing import Any

import msgspec
from django.db.models import Max, Q, QuerySet

from apps.audit.models import NOT_AN_EXECUTION, REFUSALS, Outcome, SecurityAudit
from qinglong.core.concurrency import yield_to_other_requests

NO_PROJECT = ""
REFUSED = "refused"

# How many rows an export holds at a time, and the least that it asks one query for.
SCAN_ROWS = 2000
MIN_QUERY_ROWS = 20

# Looking at the admin's pages. Those that show a template are not among them.
_PAGE_VIEWS = Q(
    outcome=Outcome.ALLOWED,
    credential_id=None,  # Only a session is let in without a token.
    operation_id__in=[
        "admin.open",
        "audit.list",
        "audit.overview",
        "audit.read",
        "budget.read",
        "credential.list",
        "package.history",
        "package.list",
        "prompt.execution.read",
        "prompt.inspect",
        "prompt.read",
        "provider.list",
        "role.history",
        "role.list",
        "run.list",
    ],
)
_PLACE = attrgetter("occurred_at_ms", "id")
# PostgreSQL follows an index under `project_id IS NULL` only if the order names that column.
_OLDEST_FIRST = ("project_id", "occurred_at_ms", "id")


class Filter(msgspec.Struct, frozen=True, kw_only=True):
    since_ms: int | None = None
    # The first moment that is left out.
    until_ms: int | None = None
    operation_id: str | None = None
    # An Outcome, or REFUSED for all but `allowed`.
    outcome: str | None = None
    subject_id: str | None = None
    target: str | None = None
    credential_id: str | None = None
    request_id: str | None = None
    # It has no effect where an operation is named.
    hide_page_views: bool | None = None
    # What else counts as that subject or that target.
    other_subjects: tuple[Q, ...] = ()
    other_targets: tuple[str, ...] = ()


def newest_rows(
    projects: Collection[str], wanted: Filter, *, before_id: int | None = None, limit: int
) -> list[SecurityAudit]:
    queries = _queries(projects, wanted)
    if before_id:
        older = SecurityAudit.objects.filter(id__lte=before_id).order_by("id")
        if (at_ms := older.values_list("occurred_at_ms", flat=True).last()) is None:
            return []
        earlier = Q(occurred_at_ms__lte=at_ms) & ~Q(occurred_at_ms=at_ms, id__gte=before_id)
        queries = [rows.filter(earlier) for rows in queries]
    found = (rows.reverse()[:limit] for rows in queries)
    return list(islice(heapq.merge(*found, key=_PLACE, reverse=True), limit))


def scan_rows(projects: Collection[str], wanted: Filter) -> Iterator[list[SecurityAudit]]:
    """Every match so far, oldest first. No cursor or transaction stays open between batches."""
    last_id = SecurityAudit.objects.aggregate(last=Max("id", default=0))["last"]
    queries = _queries(projects, wanted)
    size = max(MIN_QUERY_ROWS, SCAN_ROWS // len(queries))
    rows = heapq.merge(*(_read_through(each, size, last_id) for each in queries), key=_PLACE)
    while batch := list(islice(rows, SCAN_ROWS)):
        yield batch
        yield_to_other_requests()


def find_row(projects: Collection[str], row_id: int) -> SecurityAudit | None:
    row = SecurityAudit.objects.filter(id=row_id).first()
    return row if row and (row.project_id or NO_PROJECT) in projects else None


def last_use(project_id: Any, **whose: str) -> QuerySet[SecurityAudit, int]:
    """When a `credential_id` or `subject_id` last authenticated there, even if it was refused."""
    rows = SecurityAudit.objects.filter(project_id=project_id, subject_id__isnull=False, **whose)
    return rows.order_by(*_OLDEST_FIRST).reverse().values_list("occurred_at_ms", flat=True)[:1]


def _queries(projects: Collection[str], wanted: Filter) -> list[QuerySet[SecurityAudit]]:
    """No row matches two of them. Each is ordered oldest first."""
    conditions = {
        "occurred_at_ms__gte": wanted.since_ms,
        "occurred_at_ms__lt": wanted.until_ms,
        "operation_id": wanted.operation_id,
        "outcome": None if wanted.outcome == REFUSED else wanted.outcome,
        "credential_id": wanted.credential_id,
        "request_id": wanted.request_id,
    }
    rows = SecurityAudit.objects.filter(
        *(each for each in conditions.items() if each[1] is not None)
    )
    # SQLite uses a partial index only for a query that repeats its condition.
    if wanted.outcome not in (None, Outcome.ALLOWED):
        rows = rows.filter(REFUSALS)
    if wanted.operation_id not in (None, "prompt.execute"):
        rows = rows.filter(NOT_AN_EXECUTION)
    if wanted.hide_page_views and wanted.operation_id is None:
        rows = rows.exclude(_PAGE_VIEWS)
    subjects = [Q(subject_id=wanted.subject_id), *wanted.other_subjects]
    targets = [Q(target=name) for name in {wanted.target, *wanted.other_targets}]
    return [
        rows.filter(subject, target, project_id=project or None).order_by(*_OLDEST_FIRST)
        for project, subject, target in product(
            projects, subjects if wanted.subject_id else [Q()], targets if wanted.target else [Q()]
        )
    ]


def _read_through(
    rows: QuerySet[SecurityAudit], size: int, last_id: int
) -> Iterator[SecurityAudit]:
    remaining = rows
    while batch := list(remaining[:size]):
        yield from (row for row in batch if row.id <= last_id)
        if len(batch) < size:
            return
        at_ms, row_id = _PLACE(batch[-1])
        remaining = rows.filter(occurred_at_ms__gte=at_ms).exclude(
            occurred_at_ms=at_ms, id__lte=row_id
        )
