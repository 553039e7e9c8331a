"""Executions, failures and tokens by day. Call within a Review of the projects."""

from collections import Counter
from collections.abc import Collection
from datetime import date

import msgspec

from apps.prompts.models import Run
from apps.review import activity
from apps.review.run_search import RunFilter, newest_runs


class Activity(msgspec.Struct, frozen=True):
    """The counters go by day."""

    executions: Counter[int]
    failures: Counter[int]
    tokens: Counter[int]
    refusals: Counter[int]
    latest_failures: list[Run]


def read_activity(projects: Collection[str], days: int) -> Activity:
    found = activity.read_activity(projects, days=days)
    dates = {(day - date(1970, 1, 1)).days: day for day in found.by_day}
    return Activity(
        Counter({number: found.by_day[day].runs for number, day in dates.items()}),
        Counter({number: found.by_day[day].failed for number, day in dates.items()}),
        Counter({number: found.by_day[day].tokens for number, day in dates.items()}),
        Counter({number: found.refusals[day] for number, day in dates.items()}),
        newest_runs(projects, RunFilter(failed=True), limit=5),
    )
