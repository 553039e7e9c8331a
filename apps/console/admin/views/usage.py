"""The providers that a project may call, and what it has used of its budgets."""

from django.http import HttpResponse

from apps.console.admin.selectors.catalog import list_provider_bindings
from apps.console.admin.visits import Visit
from apps.prompts.budgets.reporting import Charges, Standing, report_budgets
from apps.prompts.models import Window
from qinglong.core.refusals import invalid


def providers(visit: Visit) -> HttpResponse:
    bindings = list_provider_bindings(caller=visit.caller, project_id=visit.one_project())
    return visit.show("providers", "Providers", bindings=bindings)


def budgets(visit: Visit) -> HttpResponse:
    if (window := visit.text("window") or Window.MONTH) not in Window.values:
        raise invalid(f"The window is one of: {', '.join(Window.values)}.")
    report = report_budgets(caller=visit.caller, project_id=visit.one_project(), window=window)
    return visit.show(
        "budgets",
        "Budget use",
        window=window,
        windows=Window.values,
        spending=report.spending,
        ceilings=[ceiling for standing in report.budgets for ceiling in _ceilings(standing)],
        by_prompt=_heaviest_first(report.spending.by_prompt),
        by_caller=_heaviest_first(report.spending.by_caller),
    )


def _ceilings(standing: Standing) -> list[dict[str, object]]:
    budget = standing.budget
    limits = {
        "calls": budget.max_calls,
        "tokens": budget.max_tokens,
        "cost": budget.max_cost_micros,
    }
    return [
        {"standing": standing, "unit": unit, "used": used, "limit": limit}
        | {"share": used / limit if limit else 1}
        for (unit, limit), used in zip(limits.items(), standing.used, strict=False)
        if limit is not None
    ]


def _heaviest_first(uses: dict[str, Charges]) -> list[tuple[str, Charges]]:
    return sorted(uses.items(), key=lambda entry: -entry[1].tokens)
