"""The ceilings that apply in a project, and the stretch of time that each covers."""

import calendar
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from apps.budgets.models import Budget
from apps.budgets.operations import Window
from apps.providers.manifest import Policy
from qinglong.core.clock import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS

_FIXED_LENGTHS_MS = {Window.MINUTE: MINUTE_MS, Window.HOUR: HOUR_MS, Window.DAY: DAY_MS}


class Use(NamedTuple):
    calls: int = 0
    tokens: int = 0
    cost_micros: int = 0

    def plus(self, other: "Use") -> "Use":
        return Use(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


def project_limits(project_id: str, policy: Policy | None) -> list[Budget]:
    stored = Budget.objects.filter(project_id=project_id).select_related("caller").order_by("id")
    return [*stored, *quota_of(project_id, policy)]


def quota_of(project_id: str, policy: Policy | None) -> Iterator[Budget]:
    """A manifest's quota, if it has one, as a budget that is not stored."""
    if quota := policy and policy.project_quota:
        [window] = (name for name, ms in _FIXED_LENGTHS_MS.items() if ms == quota.window_ms)
        yield Budget(
            project_id=project_id,
            window=window,
            per_caller=False,
            max_calls=quota.max_invocations,
            max_tokens=quota.max_tokens,
            max_cost_micros=quota.max_cost_micros,
        )


def window_around(window: str, at_ms: int) -> tuple[int, int]:
    """The start and end of the UTC minute, hour, day or month."""
    if length_ms := _FIXED_LENGTHS_MS.get(Window(window)):
        return at_ms - at_ms % length_ms, at_ms - at_ms % length_ms + length_ms
    today = datetime.fromtimestamp(at_ms // SECOND_MS, UTC)
    starts_at_ms = at_ms - at_ms % DAY_MS - (today.day - 1) * DAY_MS
    _, days = calendar.monthrange(today.year, today.month)
    return starts_at_ms, starts_at_ms + days * DAY_MS
