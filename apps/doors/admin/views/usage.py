"""The providers that a project may call, and what it has used of its budgets."""

from typing import Any

from django.http import HttpResponse

from apps.budgets.operations import Window
from apps.doors.admin.selectors.catalog import list_provider_bindings
from apps.doors.admin.visits import Visit
from apps.review.operations import BudgetUse, Charges, ReadUsage


def providers(visit: Visit) -> HttpResponse:
    bindings = list_provider_bindings(caller=visit.caller, project_id=visit.one_project())
    return visit.show("providers", "Providers", bindings=bindings)


def budgets(visit: Visit) -> HttpResponse:
    window: Any = visit.text("window") or Window.MONTH
    report = ReadUsage(window, project_id=visit.one_project()).perform(visit.caller)
    return visit.show(
        "budgets",
        "Budget use",
        window=window,
        windows=list(Window),
        spending=report,
        ceilings=[ceiling for budget in report.budgets for ceiling in _ceilings(budget)],
        by_prompt=_heaviest_first(report.by_prompt),
        by_caller=_heaviest_first(report.by_caller),
    )


def _ceilings(budget: BudgetUse) -> list[dict[str, object]]:
    measures = {
        "calls": (budget.used.calls, budget.max_calls),
        "tokens": (budget.used.tokens, budget.max_tokens),
        "cost": (budget.used.cost_micros, budget.max_cost_micros),
    }
    return [
        {"budget": budget, "unit": unit, "used": used, "limit": limit}
        | {"share": used / limit if limit else 1}
        for unit, (used, limit) in measures.items()
        if limit is not None
    ]


def _heaviest_first(uses: dict[str, Charges]) -> list[tuple[str, Charges]]:
    return sorted(uses.items(), key=lambda entry: -entry[1].tokens)
