"""What a project has used: against each budget, by prompt and by caller."""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import msgspec
from django.db.models import Sum
from msgspec.structs import asdict

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.audit.indexing import STRETCHES_PER_READ
from apps.budgets.changing import ceilings_of
from apps.budgets.limits import project_limits, window_around
from apps.budgets.models import Budget
from apps.budgets.tallies import charged_runs, forgiven_runs
from apps.prompts.models import UseTotal
from apps.prompts.totals import USE, total_runs, totalled_through
from apps.providers.manifest import read_manifest
from apps.review.operations import Budgets, BudgetUse, Charges, ListBudgets, ReadUsage, UsageReport
from qinglong.core.clock import DAY_MS, format_time, now_ms
from qinglong.core.operations import number_in


class _Sums(msgspec.Struct):
    """Of one window's runs. Each counter has the keys of `USE`."""

    total: Counter[str]
    by_prompt: dict[str, Counter[str]]
    by_caller: dict[str, Counter[str]]


def read_usage(caller: Caller, asked: ReadUsage) -> UsageReport:
    Action.of(caller, asked, Permission.AUDIT_READ).authorize()
    budgets, sums_by_window = _budget_uses(asked.project_id, asked.window)
    sums = sums_by_window[asked.window]
    return UsageReport(
        budgets,
        asked.window,
        format_time(window_around(asked.window, now_ms())[0]),
        _charges(sums.total),
        sums.total["estimated_calls"],
        {name: _charges(each) for name, each in sorted(sums.by_prompt.items())},
        {name: _charges(each) for name, each in sorted(sums.by_caller.items())},
    )


def list_budgets(caller: Caller, asked: ListBudgets) -> Budgets:
    with Action.of(caller, asked, Permission.AUDIT_READ).reading():
        start = number_in(asked.after or "0")
    numbered = list(enumerate(_budget_uses(asked.project_id)[0], 1))[start:]
    page, next_place = asked.page(numbered, lambda each: each[0])
    return Budgets([budget for _, budget in page], next=next_place)


def _budget_uses(project_id: str, *more_windows: str) -> tuple[list[BudgetUse], dict[str, _Sums]]:
    total_runs(max_stretches=STRETCHES_PER_READ)
    limits = project_limits(project_id, read_manifest().policy(project_id))
    windows = {*more_windows, *(limit.window for limit in limits)}
    sums = {window: _add_up(project_id, window) for window in windows}
    return [_use_of(limit, sums[limit.window]) for limit in limits], sums


def _use_of(budget: Budget, sums: _Sums) -> BudgetUse:
    whose = [
        each
        for name, each in sums.by_caller.items()
        if not budget.caller or name == budget.caller.name
    ]
    # The union of counters is the most of each.
    heaviest = reduce(operator.or_, whose, Counter[str]())
    return BudgetUse(
        **asdict(ceilings_of(budget)),
        used=_charges(heaviest if budget.per_caller else sums.total),
        resets_at=format_time(window_around(budget.window, now_ms())[1]),
        in_manifest=budget.pk is None,
    )


def _add_up(project_id: str, window: str) -> _Sums:
    sums = _Sums(Counter(), defaultdict(Counter), defaultdict(Counter))
    for group in _uses(project_id, *window_around(window, now_ms())):
        prompt, name = f"{group['package_name']}/{group['prompt_id']}", group["identity__name"]
        for each in (sums.total, sums.by_prompt[prompt], sums.by_caller[name]):
            each.update({key: int(group[key]) for key in USE})
    return sums


def _charges(sums: Counter[str]) -> Charges:
    return Charges(sums["calls"], sums["tokens"], sums["cost"], sums["unpriced_calls"])


def _uses(project_id: str, starts_at_ms: int, ends_at_ms: int) -> Iterator[Mapping[str, Any]]:
    """Sums by prompt and caller: the totalled runs, the rest, and less the forgiven."""
    keys, after_id = ("package_name", "prompt_id", "identity__name"), None
    if ends_at_ms - starts_at_ms >= DAY_MS:
        after_id, days = totalled_through(), range(starts_at_ms // DAY_MS, ends_at_ms // DAY_MS)
        stored = UseTotal.objects.filter(
            project_id=project_id, day__range=(days[0], days[-1]), through_id__lte=after_id
        )
        yield from stored.values(*keys).annotate(**{name: Sum(name) for name in USE})
    rest = charged_runs(project_id, starts_at_ms, ends_at_ms, after_id=after_id)
    yield from rest.values(*keys).annotate(**USE)
    for group in forgiven_runs(project_id, starts_at_ms, ends_at_ms).values(*keys).annotate(**USE):
        yield group | {name: -group[name] for name in USE} | {"calls": 0}
