"""Executions, failures and tokens by day. Old runs are added up once, and the rest on each read."""

import itertools
import uuid
from collections import Counter, defaultdict
from collections.abc import Collection

import msgspec
from django.db import IntegrityError, transaction
from django.db.models import Count, F, Q, QuerySet, Sum, TextField
from django.db.models.functions import Cast

from apps.console.models import RunTotal
from apps.prompts.models import GRACE_MS, Run, RunStatus
from apps.prompts.status import as_readers_see
from qinglong.core.clock import DAY_MS, MINUTE_MS, now_ms
from qinglong.core.database import durable_transaction

MAX_STRETCH_RUNS = 5000
MIN_STRETCH_RUNS = 100
# Beyond the longest timeout and its grace, so such a run has ended or is lost.
SETTLING_MS = 15 * MINUTE_MS
LATEST_FAILURES = 5


class Activity(msgspec.Struct, frozen=True):
    """The counters go by day."""

    executions: Counter[int]
    failures: Counter[int]
    tokens: Counter[int]
    latest_failures: list[Run]


def read_activity(projects: Collection[str], first_day: int) -> Activity:
    after_id = _totalled_through()
    stored = RunTotal.objects.filter(
        project_id__in=projects, day__gte=first_day, through_id__lte=after_id
    )
    rest = Run.objects.filter(id__gt=max(after_id, Run.first_id_at(first_day * DAY_MS)))
    # Picked here, or a planner might walk all of a project's runs, not the range of ids.
    recent = [total for total in _add_up(rest) if total.project_id in projects]
    days = [
        *stored.values_list("day").annotate(Sum("executions"), Sum("failures"), Sum("tokens")),
        *((total.day, total.executions, total.failures, total.tokens) for total in recent),
    ]
    activity = Activity(Counter(), Counter(), Counter(), _latest_failures(stored, recent))
    for day, executions, failures, tokens in days:
        activity.executions[day] += executions
        activity.failures[day] += failures
        activity.tokens[day] += int(tokens)
    return activity


def total_runs(*, max_stretches: int | None = None) -> None:
    settled = Run.objects.filter(id__lt=Run.first_id_at(now_ms() - SETTLING_MS))
    for _ in itertools.islice(itertools.count(), max_stretches):
        after_id = _totalled_through()
        pending = settled.filter(id__gt=after_id).order_by("id")
        ids = list(pending.values_list("id", flat=True)[:MAX_STRETCH_RUNS])
        if len(ids) < MIN_STRETCH_RUNS:
            return
        totals = _add_up(Run.objects.filter(id__gt=after_id, id__lte=ids[-1]))
        for total in totals:
            total.after_id, total.through_id = after_id, ids[-1]
        with durable_transaction():
            try:
                with transaction.atomic():
                    RunTotal.objects.bulk_create(totals)
            except IntegrityError:
                return  # Somebody else is at it: their range begins with the same run.


def _totalled_through() -> uuid.UUID:
    latest = RunTotal.objects.order_by("after_id").values_list("through_id", flat=True).last()
    return latest or uuid.UUID(int=0)


def _add_up(runs: QuerySet[Run]) -> list[RunTotal]:
    lost = Q(status=RunStatus.RUNNING, deadline_at_ms__lte=now_ms() - GRACE_MS)
    failed = ~Q(status__in=[RunStatus.SUCCEEDED, RunStatus.RUNNING]) | lost
    by_day = runs.annotate(day=F("admitted_at_ms") / DAY_MS)
    failures = defaultdict(list)
    for project_id, day, run_id in by_day.filter(failed).values_list("project_id", "day", "id"):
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


def _latest_failures(stored: QuerySet[RunTotal], recent: list[RunTotal]) -> list[Run]:
    older = stored.filter(failures__gt=0).values_list("latest_failures", flat=True)
    ids = sorted(" ".join([*older, *(total.latest_failures for total in recent)]).split())
    runs = Run.objects.filter(id__in=ids[-LATEST_FAILURES:]).select_related("identity")
    return [as_readers_see(run) for run in runs.order_by("-id")]
