"""What a project has used: against each budget, by prompt and by caller."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from django.db.models import Sum

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.audit.indexing import STRETCHES_PER_READ
from apps.gateway.manifest import read_manifest
from apps.prompts.budgets.limits import Use, project_limits, window_around
from apps.prompts.budgets.tallies import charged_runs, use_from
from apps.prompts.models import Budget, UseTotal, Window
from apps.prompts.totals import USE, total_runs, totalled_through
from qinglong.core.clock import DAY_MS, now_ms


class Spending(msgspec.Struct, frozen=True):
    """One window's runs. An open run counts as its reservation."""

    starts_at_ms: int
    resets_at_ms: int
    total: Use
    # Calls that count as their reservation, since their real usage is not known.
    estimated_calls: int
    by_prompt: dict[str, Use]
    by_caller: dict[str, Use]


class Standing(msgspec.Struct, frozen=True):
    budget: Budget
    # For a budget per caller, the most that any one has used.
    used: Use
    resets_at_ms: int


class BudgetReport(msgspec.Struct, frozen=True):
    budgets: list[Standing]
    spending: Spending


def report_budgets(*, caller: Caller, project_id: str, window: str = Window.MONTH) -> BudgetReport:
    Action(caller, "budget.read", project_id, Permission.AUDIT_READ).authorize()
    total_runs(max_stretches=STRETCHES_PER_READ)
    limits = project_limits(project_id, read_manifest().policy(project_id))
    windows = {window, *(limit.window for limit in limits)}
    spendings = {name: _spending(project_id, name) for name in windows}
    standings = [_standing(limit, spendings[limit.window]) for limit in limits]
    return BudgetReport(standings, spendings[window])


def _spending(project_id: str, window: str) -> Spending:
    starts_at_ms, ends_at_ms = window_around(window, now_ms())
    total, estimated_calls = Use(), 0
    by_prompt: dict[str, Use] = defaultdict(Use)
    by_caller: dict[str, Use] = defaultdict(Use)
    for group in _uses(project_id, starts_at_ms, ends_at_ms):
        use, name = use_from(group), group["identity__name"]
        prompt = f"{group['package_name']}/{group['prompt_id']}"
        total, estimated_calls = total.plus(use), estimated_calls + group["estimated_calls"]
        by_prompt[prompt], by_caller[name] = by_prompt[prompt].plus(use), by_caller[name].plus(use)
    ordered = [dict(sorted(uses.items())) for uses in (by_prompt, by_caller)]
    return Spending(starts_at_ms, ends_at_ms, total, estimated_calls, *ordered)


def _uses(project_id: str, starts_at_ms: int, ends_at_ms: int) -> Iterator[Mapping[str, Any]]:
    """Sums by prompt and caller: of the runs that are totalled by day, then of the rest."""
    keys, after_id = ("package_name", "prompt_id", "identity__name"), None
    if ends_at_ms - starts_at_ms >= DAY_MS:
        after_id, days = totalled_through(), range(starts_at_ms // DAY_MS, ends_at_ms // DAY_MS)
        stored = UseTotal.objects.filter(
            project_id=project_id, day__range=(days[0], days[-1]), through_id__lte=after_id
        )
        yield from stored.values(*keys).annotate(**{name: Sum(name) for name in USE})
    rest = charged_runs(project_id, starts_at_ms, ends_at_ms, after_id=after_id)
    yield from rest.values(*keys).annotate(**USE)


def _standing(budget: Budget, spending: Spending) -> Standing:
    heaviest = Use(*map(max, zip(*spending.by_caller.values(), strict=True)))
    used = heaviest if budget.per_caller else spending.total
    return Standing(budget, used, spending.resets_at_ms)
