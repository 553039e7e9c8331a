"""Adding up old runs once, for reports, so that no request has to count.

Readers add up the rest themselves, so their answers do not depend on how far this has got.
"""

import itertools
import uuid
from collections import defaultdict

from django.db.models import Count, F, QuerySet, Sum, TextField
from django.db.models.functions import Cast

from apps.budgets.tallies import TOTALS
from apps.prompts.models import ESTIMATED, UNPRICED, Run, RunTotal, UseTotal
from apps.prompts.settlement import record_lost_runs
from apps.prompts.status import failed_runs
from qinglong.core.batches import insert_unless_overtaken
from qinglong.core.clock import DAY_MS, MINUTE_MS, now_ms
from qinglong.core.refusals import Spent

MAX_STRETCH_RUNS = 5000
MIN_STRETCH_RUNS = 100
# Beyond the longest timeout and its grace, so such a run has ended or is lost.
SETTLING_MS = 15 * MINUTE_MS
LATEST_FAILURES = 5

USE = {
    **TOTALS,
    "estimated_calls": Count("id", filter=ESTIMATED),
    "unpriced_calls": Count("id", filter=UNPRICED),
}


def total_runs(*, max_stretches: int | None = None) -> None:
    settled = Run.objects.filter(id__lt=Run.first_id_at(now_ms() - SETTLING_MS))
    for _ in itertools.islice(itertools.count(), max_stretches):
        after_id = totalled_through()
        pending = settled.filter(id__gt=after_id).order_by("id")
        ids = list(pending.values_list("id", flat=True)[:MAX_STRETCH_RUNS])
        if len(ids) < MIN_STRETCH_RUNS or not _total_stretch(after_id, ids[-1]):
            return


def totalled_through() -> uuid.UUID:
    latest = RunTotal.objects.order_by("after_id").values_list("through_id", flat=True).last()
    return latest or uuid.UUID(int=0)


def add_up_days(runs: QuerySet[Run]) -> list[RunTotal]:
    by_day = runs.annotate(day=F("admitted_at_ms") / DAY_MS)
    failures = defaultdict(list)
    for project_id, day, run_id in by_day.filter(failed_runs()).values_list(
        "project_id", "day", "id"
    ):
        failures[project_id, day].append(run_id.hex)
    # The cast keeps SQLite from walking a whole index, just to get the groups in order.
    sums = by_day.values_list("day", Cast("project_id", TextField())).annotate(
        executions=Count("id"),
        tokens=Sum("input_tokens", default=0) + Sum("output_tokens", default=0),
    )
    return [
        RunTotal(
            project_id=project_id,
            day=day,
            executions=executions,
            failures=len(failures[project_id, day]),
            tokens=tokens,
            latest_failures=" ".join(sorted(failures[project_id, day])[-LATEST_FAILURES:]),
        )
        for day, project_id, executions, tokens in sorted(sums)
    ]


def _total_stretch(after_id: uuid.UUID, through_id: uuid.UUID) -> bool:
    record_lost_runs(
        limit=None
    )  # So that no run of the stretch can change once it has been counted.
    runs = Run.objects.filter(id__gt=after_id, id__lte=through_id)
    days = add_up_days(runs)
    for total in days:
        total.after_id, total.through_id = after_id, through_id
    charged = runs.exclude(spent=Spent.NO).annotate(day=F("admitted_at_ms") / DAY_MS)
    groups = charged.values("identity_id", "project_id", "day", "package_name", "prompt_id")
    uses = [UseTotal(through_id=through_id, **group) for group in groups.annotate(**USE)]
    # If somebody else is at it, their range begins with the same run.
    return insert_unless_overtaken(days, uses)
