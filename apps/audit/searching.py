"""Finding audit rows, in a time that does not grow with the trail. Callers check who may."""

import heapq
import time
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import groupby, islice
from operator import attrgetter, itemgetter

import msgspec
from django.db.models import Count, F, Max, Min, QuerySet, Sum, Value
from django.db.models.functions import Coalesce

from apps.audit.indexing import NO_PROJECT, REFUSED, indexed_through
from apps.audit.models import Outcome, RowGroup, SecurityAudit, Stretch
from qinglong.core.clock import DAY_MS

# How many ids one statement of a full scan covers, and how many one look-up names.
SCAN_IDS = 2000
LOOKUP_IDS = 100

_NO_LAST_ID = 2**62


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

    def columns(self) -> dict[str, str]:
        """The values that a RowGroup must have, with the likeliest to be rare first."""
        wanted = {
            "credential_id": self.credential_id,
            "subject_id": self.subject_id,
            "target": self.target,
            "operation_id": self.operation_id,
        }
        if self.outcome == Outcome.ALLOWED:
            wanted |= {"outcome": self.outcome}
        else:
            wanted = {"verdict" if self.outcome == REFUSED else "outcome": self.outcome} | wanted
        return {column: value for column, value in wanted.items() if value is not None}


def newest_rows(
    projects: Collection[str], wanted: Filter, *, before_id: int | None = None, limit: int
) -> list[SecurityAudit]:
    before_id = before_id or _NO_LAST_ID
    if wanted.request_id is not None:
        rows = _within(projects, _matching(wanted)).filter(id__lt=before_id)
        return list(rows.order_by("-id")[:limit])
    indexed_id = indexed_through()
    found = (_newest_of(project, wanted, before_id, indexed_id, limit) for project in projects)
    return list(islice(heapq.merge(*found, key=attrgetter("id"), reverse=True), limit))


def scan_rows(projects: Collection[str], wanted: Filter) -> Iterator[list[SecurityAudit]]:
    """Every match, oldest first, from the table itself: no seal vouches for the index.

    No cursor or transaction stays open between batches.
    """
    ids = SecurityAudit.objects.order_by("id").values_list("id", flat=True)
    rows, last_id = _within(projects, _matching(wanted)).order_by("id"), ids.last() or 0
    start = ids.first()
    while start is not None and start <= last_id:
        end = min(start + SCAN_IDS, last_id + 1)
        if batch := list(rows.filter(id__gte=start, id__lt=end)):
            yield batch
        time.sleep(0)  # SQLite never waits on a socket, so a worker's other requests need a turn.
        start = ids.filter(id__gte=end).first()


def find_row(projects: Collection[str], row_id: int) -> SecurityAudit | None:
    return _within(projects, SecurityAudit.objects.filter(id=row_id)).first()


def refusals_by_day(projects: Collection[str], first_day: int) -> Counter[int]:
    indexed_id = indexed_through()
    stretches = Stretch.objects.filter(project_id__in=projects, day__gte=first_day)
    indexed = stretches.filter(through_id__lte=indexed_id).values_list("day")
    rest = _within(projects, _matching(Filter(outcome=REFUSED, since_ms=first_day * DAY_MS)))
    days = rest.filter(id__gt=indexed_id).annotate(day=F("occurred_at_ms") / DAY_MS)
    counts = Counter(dict(indexed.annotate(Sum("refusals"))))
    counts.update(dict(days.values_list("day").annotate(Count("id"))))
    return counts


def _newest_of(
    project: str, wanted: Filter, before_id: int, indexed_id: int, limit: int
) -> Iterator[SecurityAudit]:
    matching = _matching(wanted).order_by("-id")
    rows = matching.filter(project_id=project or None)
    yield from rows.filter(id__gt=indexed_id, id__lt=before_id)[:limit]
    after_id, through_id = _ids_within_time(project, wanted, indexed_id)
    before_id = min(before_id, through_id + 1)
    if not wanted.columns():
        yield from rows.filter(id__gt=after_id, id__lt=before_id)[:limit]
        return
    ids = _indexed_ids(project, wanted, after_id, before_id)
    while batch := list(islice(ids, LOOKUP_IDS)):
        yield from _within([project], matching).filter(id__in=batch)


def _ids_within_time(project: str, wanted: Filter, indexed_id: int) -> tuple[int, int]:
    if wanted.since_ms is None and wanted.until_ms is None:
        return 0, indexed_id
    stretches = Stretch.objects.filter(project_id=project, through_id__lte=indexed_id)
    if (since_ms := wanted.since_ms) is not None:
        stretches = stretches.filter(day__gte=since_ms // DAY_MS, last_at_ms__gte=since_ms)
    if (until_ms := wanted.until_ms) is not None:
        stretches = stretches.filter(day__lte=until_ms // DAY_MS, first_at_ms__lt=until_ms)
    ids = stretches.aggregate(after=Min("after_id", default=0), last=Max("through_id", default=0))
    return ids["after"], ids["last"]


def _indexed_ids(project: str, wanted: Filter, after_id: int, before_id: int) -> Iterator[int]:
    """Newest first, the ids of the rows whose columns match."""
    leading, *others = wanted.columns().items()
    groups = RowGroup.objects.filter(leading, project_id=project, after_id__gte=after_id)
    for column, value in others:
        groups = groups.alias(**{f"its_{column}": _unindexed(column)})
        groups = groups.filter(**{f"its_{column}": value})
    groups = groups.order_by("-after_id")
    below = before_id
    while batch := list(
        groups.filter(after_id__lt=below).values_list("after_id", "row_ids")[:LOOKUP_IDS]
    ):
        below, is_last = batch[-1][0], len(batch) < LOOKUP_IDS
        for stretch, members in groupby(batch, itemgetter(0)):
            lists = [row_ids for _, row_ids in members]
            if stretch == below and not is_last:
                # The limit may have cut through this stretch's groups.
                lists = list(groups.filter(after_id=stretch).values_list("row_ids", flat=True))
            ids = sorted(map(int, " ".join(lists).split()), reverse=True)
            yield from (row_id for row_id in ids if row_id < before_id)
        if is_last:
            return


def _matching(wanted: Filter) -> QuerySet[SecurityAudit]:
    conditions = {
        **wanted.columns(),
        "request_id": wanted.request_id,
        "occurred_at_ms__gte": wanted.since_ms,
        "occurred_at_ms__lt": wanted.until_ms,
    }
    rows = SecurityAudit.objects.all()
    if conditions.pop("verdict", None):
        rows = rows.exclude(outcome=Outcome.ALLOWED)
    return rows.filter(**{name: value for name, value in conditions.items() if value is not None})


def _within(projects: Collection[str], rows: QuerySet[SecurityAudit]) -> QuerySet[SecurityAudit]:
    return rows.alias(project=_unindexed("project_id")).filter(project__in=projects)


def _unindexed(column: str) -> Coalesce:
    """Keeps a planner from this column's index, where another is known to be far better."""
    return Coalesce(column, Value(NO_PROJECT))
