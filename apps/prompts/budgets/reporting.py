"""What a project has used: against each budget, by prompt and by caller."""

import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
from django.db.models import Sum

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.audit.indexing import STRETCHES_PER_READ
from apps.gateway.manifest import read_manifest
from apps.prompts.budgets.limits import project_limits, window_around
from apps.prompts.budgets.tallies import charged_runs, forgiven_runs
from apps.prompts.models import Budget, UseTotal, Window
from apps.prompts.totals import USE, total_runs, totalled_through
from qinglong.core.clock import DAY_MS, now_ms


class Charges(NamedTuple):
    """In the order of `USE`."""

    calls: int = 0
    tokens: int = 0
    cost_micros: int = 0
    # They count as their reservation, since their real usage is not known.
    estimated_calls: int = 0
    # Their model had no price, so the cost leaves them out.
    unpriced_calls: int = 0

    def plus(self, other: "Charges") -> "Charges":
        return Charges(*map(operator.add, self, other))


class Spending(msgspec.Struct, frozen=True):
    """One window's runs. An open run counts as its reservation."""

    starts_at_ms: int
    resets_at_ms: int
    total: Charges
    by_prompt: dict[str, Charges]
    by_caller: dict[str, Charges]


class Standing(msgspec.Struct, frozen=True):
    budget: Budget
    # For a budget per caller, the most that any one has used.
    used: Charges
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
    total = Charges()
    by_prompt: dict[str, Charges] = defaultdict(Charges)
    by_caller: dict[str, Charges] = defaultdict(Charges)
    for group in _uses(project_id, starts_at_ms, ends_at_ms):
        charges, name = Charges(*(int(group[each]) for each in USE)), group["identity__name"]
        prompt = f"{group['package_name']}/{group['prompt_id']}"
        total = total.plus(charges)
        by_prompt[prompt] = by_prompt[prompt].plus(charges)
        by_caller[name] = by_caller[name].plus(charges)
    ordered = [dict(sorted(uses.items())) for uses in (by_prompt, by_caller)]
    return Spending(starts_at_ms, ends_at_ms, total, *ordered)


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


def _standing(budget: Budget, spending: Spending) -> Standing:
    heaviest = Charges(*map(max, zip(*spending.by_caller.values(), strict=True)))
    used = heaviest if budget.per_caller else spending.total
    return Standing(budget, used, spending.resets_at_ms)
