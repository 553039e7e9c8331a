"""Setting and clearing budgets."""

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.budgets.models import Budget
from apps.budgets.operations import Ceilings, ClearBudgets, ClearedBudgets, SetBudget


def set_budget(caller: Caller, asked: SetBudget) -> Ceilings:
    action = _action(caller, asked)
    action.detail = " ".join(f"{name}={value}" for name, value in asked.ceilings.items())
    with action.changing():
        budget, _ = Budget.objects.update_or_create(
            asked.ceilings,
            project_id=asked.project_id,
            window=asked.window,
            per_caller=asked.per_caller,
        )
    return ceilings_of(budget)


def clear_budgets(caller: Caller, asked: ClearBudgets) -> ClearedBudgets:
    """Clear one budget; with no window, all those per caller, or else all."""
    with _action(caller, asked).changing():
        budgets = Budget.objects.filter(project_id=asked.project_id)
        if asked.window:
            budgets = budgets.filter(window=asked.window)
        if asked.window or asked.per_caller:
            budgets = budgets.filter(per_caller=asked.per_caller)
        return ClearedBudgets(budgets.delete()[0])


def ceilings_of(budget: Budget) -> Ceilings:
    return Ceilings(
        budget.window,
        budget.per_caller,
        budget.max_calls,
        budget.max_tokens,
        budget.max_cost_micros,
    )


def _action(caller: Caller, asked: SetBudget | ClearBudgets) -> Action:
    target = f"{asked.window or 'all'}{' per caller' * asked.per_caller}"
    return Action.of(caller, asked, Permission.POLICY_MANAGE, target=target)
