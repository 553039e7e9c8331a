"""`ql3 budget`."""

from argparse import ArgumentParser, Namespace

from apps.access.callers import local_caller
from apps.prompts.budgets.changing import clear_budgets, set_budget
from apps.prompts.budgets.forgiving import forgive_estimates
from apps.prompts.budgets.money import format_cost, format_money, micros
from apps.prompts.budgets.reporting import BudgetReport, Charges, Standing, report_budgets
from apps.prompts.models import Budget, Window
from qinglong.core.clock import format_time, now_ms
from qinglong.core.commands import Actions, Ql3Command, duration_ms, given, whole_number
from qinglong.core.reports import Report
from qinglong.core.terminal import table


class Command(Ql3Command):
    help = "Put a hard ceiling on a project's calls, tokens and cost. Windows follow UTC."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = Actions(parser)
        setting = actions.add("set", set_ceilings)
        setting.add_argument(
            "--window", choices=Window.values, required=True, help="by the calendar, in UTC"
        )
        setting.add_argument(
            "--calls", type=whole_number, metavar="N", help="a replay is not a call"
        )
        setting.add_argument(
            "--tokens", type=whole_number, metavar="N", help="input and output together"
        )
        setting.add_argument(
            "--cost", type=micros, metavar="AMOUNT", help="in the currency of the prices"
        )
        setting.add_argument(
            "--per-caller", action="store_true", help="for each identity on its own"
        )

        clearing = actions.add("clear", clear)
        clearing.add_argument("--window", choices=Window.values, help="default: every budget")
        clearing.add_argument("--per-caller", action="store_true", help="the budget per caller")

        actions.add("forgive", forgive).add_argument(
            "--since", type=duration_ms, required=True, metavar="DURATION", help="such as 2d"
        )
        actions.add("show", show).add_argument(
            "--window",
            choices=Window.values,
            default=Window.MONTH,
            help="of the breakdown (default: month)",
        )


def set_ceilings(options: Namespace) -> Report:
    """Set a window's ceilings. Those that you do not give stay as they are."""
    ceilings = given(
        max_calls=options.calls, max_tokens=options.tokens, max_cost_micros=options.cost
    )
    if not ceilings:
        options.parser.error("give at least one of --calls, --tokens and --cost")
    budget = set_budget(
        caller=local_caller(options.credential),
        project_id=options.project,
        window=options.window,
        per_caller=options.per_caller,
        ceilings=ceilings,
    )
    return Report(_budget_document(budget), f"Set the budget per {_scope(budget)}.")


def clear(options: Namespace) -> Report:
    """Remove a budget, or all of the project's."""
    cleared = clear_budgets(
        caller=local_caller(options.credential),
        project_id=options.project,
        window=options.window,
        per_caller=options.per_caller,
    )
    return Report({"cleared": cleared}, f"Budgets cleared: {cleared}.")


def forgive(options: Namespace) -> Report:
    """Take the estimates for calls of unknown usage out of the budgets."""
    forgiven = forgive_estimates(
        caller=local_caller(options.credential),
        project_id=options.project,
        since_ms=max(0, now_ms() - options.since),
    )
    document = {
        "calls": forgiven.calls,
        "tokens": forgiven.tokens,
        "costMicros": forgiven.cost_micros,
    }
    cost = format_money(forgiven.cost_micros)
    text = f"Forgave {forgiven.calls} calls: {forgiven.tokens} tokens, {cost}."
    return Report(document, text)


def show(options: Namespace) -> Report:
    """Show each budget's use, and use by prompt and by caller."""
    report = report_budgets(
        caller=local_caller(options.credential), project_id=options.project, window=options.window
    )
    spending = report.spending
    document = {
        "budgets": [
            _budget_document(each.budget)
            | {"used": _use_document(each.used), "resetsAt": format_time(each.resets_at_ms)}
            for each in report.budgets
        ],
        "window": options.window,
        "total": _use_document(spending.total),
        "estimatedCalls": spending.total.estimated_calls,
        "byPrompt": {name: _use_document(use) for name, use in spending.by_prompt.items()},
        "byCaller": {name: _use_document(use) for name, use in spending.by_caller.items()},
    }
    return Report(document, _describe(report, options.window))


def _describe(report: BudgetReport, window: str) -> str:
    spending, measures = report.spending, ["calls", "tokens", "cost"]
    rows = map(_budget_row, report.budgets)
    parts = [table(["budget per", *measures, "resets"], rows, empty="There is no budget.")]
    for what, uses in {"prompt": spending.by_prompt, "caller": spending.by_caller}.items():
        lines = [
            [name, use.calls, use.tokens, format_cost(use.cost_micros, use.unpriced_calls)]
            for name, use in uses.items()
        ]
        parts.append(table([f"this {window}, by {what}", *measures], lines, empty=""))
    if spending.total.estimated_calls:
        parts.append(
            f"Estimated, since their usage is not known: {spending.total.estimated_calls} "
            "of these calls."
        )
    return "\n\n".join(filter(None, parts))


def _budget_row(standing: Standing) -> list[str]:
    def share(used: object, ceiling: object) -> str:
        return str(used) if ceiling is None else f"{used} of {ceiling}"

    budget, used = standing.budget, standing.used
    max_cost = None if budget.max_cost_micros is None else format_money(budget.max_cost_micros)
    return [
        _scope(budget) + ("" if budget.pk else " (manifest)"),
        share(used.calls, budget.max_calls),
        share(used.tokens, budget.max_tokens),
        share(format_cost(used.cost_micros, used.unpriced_calls), max_cost),
        format_time(standing.resets_at_ms),
    ]


def _scope(budget: Budget) -> str:
    return f"{budget.window} and caller" if budget.per_caller else budget.window


def _budget_document(budget: Budget) -> dict[str, object]:
    return {
        "window": budget.window,
        "perCaller": budget.per_caller,
        "maxCalls": budget.max_calls,
        "maxTokens": budget.max_tokens,
        "maxCostMicros": budget.max_cost_micros,
    }


def _use_document(use: Charges) -> dict[str, int]:
    return {
        "calls": use.calls,
        "tokens": use.tokens,
        "costMicros": use.cost_micros,
        **given(unpricedCalls=use.unpriced_calls or None),
    }
