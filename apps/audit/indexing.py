"""Indexing audit rows after the fact, so that a request writes its row and nothing more.

Readers scan whatever is not indexed yet, so their answers do not depend on how far this has got.
"""

import itertools
from collections import defaultdict

from django.db.models import BigIntegerField
from django.db.models.functions import Cast

from apps.audit.models import Outcome, RowGroup, SecurityAudit, Stretch
from qinglong.core.batches import insert_unless_overtaken
from qinglong.core.clock import DAY_MS, MINUTE_MS, now_ms

NO_PROJECT = ""
REFUSED = "refused"

MAX_STRETCH_ROWS = 1000
MIN_STRETCH_ROWS = 100
# How much of the indexing or totalling a reader takes on. `ql3 audit seal` does all of it.
STRETCHES_PER_READ = 10
# PostgreSQL commits rows out of id order, but no transaction stays open this long.
SETTLING_MS = 5 * MINUTE_MS

_GROUPED_BY = ("project_id", "operation_id", "outcome", "subject_id", "target", "credential_id")


def indexed_through() -> int:
    return Stretch.objects.order_by("after_id").values_list("through_id", flat=True).last() or 0


def index_rows(*, max_stretches: int | None = None) -> None:
    settled = SecurityAudit.objects.filter(
        id__gt=indexed_through(), occurred_at_ms__lt=now_ms() - SETTLING_MS
    )
    if (settled_id := settled.order_by("id").values_list("id", flat=True).last()) is None:
        return
    for _ in itertools.islice(itertools.count(), max_stretches):
        if not _index_stretch(indexed_through(), settled_id):
            return


def _index_stretch(after_id: int, settled_id: int) -> bool:
    pending = SecurityAudit.objects.filter(id__gt=after_id, id__lte=settled_id).order_by("id")
    # Cast, since SQLite lets an intruder store anything there, and that must not stop a seal.
    at = Cast("occurred_at_ms", BigIntegerField())
    rows = list(pending.values_list("id", at, *_GROUPED_BY)[:MAX_STRETCH_ROWS])
    if len(rows) < MIN_STRETCH_ROWS:
        return False
    stretches: dict[tuple[str, int], Stretch] = {}
    groups = defaultdict(list)
    for row_id, at_ms, project_id, operation_id, outcome, *others in rows:
        project_id, day = project_id or NO_PROJECT, at_ms // DAY_MS
        groups[project_id, operation_id, outcome, *others].append(str(row_id))
        if (stretch := stretches.get((project_id, day))) is None:
            stretch = stretches[project_id, day] = Stretch(
                after_id=after_id,
                through_id=rows[-1][0],
                project_id=project_id,
                day=day,
                first_at_ms=at_ms,
                last_at_ms=at_ms,
                refusals=0,
            )
        stretch.first_at_ms = min(stretch.first_at_ms, at_ms)
        stretch.last_at_ms = max(stretch.last_at_ms, at_ms)
        stretch.refusals += outcome != Outcome.ALLOWED
    # If somebody else is at it, their stretch begins with the same row.
    return insert_unless_overtaken(
        list(stretches.values()), [_group(after_id, *each) for each in groups.items()]
    )


def _group(after_id: int, values: tuple[str, ...], row_ids: list[str]) -> RowGroup:
    columns = dict(zip(_GROUPED_BY, values, strict=True))
    verdict = Outcome.ALLOWED if columns["outcome"] == Outcome.ALLOWED else REFUSED
    return RowGroup(after_id=after_id, verdict=verdict, row_ids=" ".join(row_ids), **columns)
