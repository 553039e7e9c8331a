"""Executions, failures and tokens by day. Call within a Review of the projects."""

from collections import Counter
from collections.abc import Collection

import msgspec
from django.db.models import QuerySet, Sum

from apps.prompts.models import Run, RunTotal
from apps.prompts.status import mark_lost_if_overdue
from apps.prompts.totals import LATEST_FAILURES, add_up_days, totalled_through
from qinglong.core.clock import DAY_MS


class Activity(msgspec.Struct, frozen=True):
    """The counters go by day."""

    executions: Counter[int]
    failures: Counter[int]
    tokens: Counter[int]
    latest_failures: list[Run]


def read_activity(projects: Collection[str], first_day: int) -> Activity:
    after_id = totalled_through()
    stored = RunTotal.objects.filter(
        project_id__in=projects, day__gte=first_day, through_id__lte=after_id
    )
    rest = Run.objects.filter(id__gt=max(after_id, Run.first_id_at(first_day * DAY_MS)))
    # Filtered in Python: in SQL, the planner might scan all of the project's runs.
    recent = [total for total in add_up_days(rest) if total.project_id in projects]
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


def _latest_failures(stored: QuerySet[RunTotal], recent: list[RunTotal]) -> list[Run]:
    older = stored.filter(failures__gt=0).values_list("latest_failures", flat=True)
    ids = sorted(" ".join([*older, *(total.latest_failures for total in recent)]).split())
    runs = Run.objects.filter(id__in=ids[-LATEST_FAILURES:]).select_related("identity")
    return [mark_lost_if_overdue(run) for run in runs.order_by("-id")]
