"""Setting and clearing budgets and prices."""

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.gateway.editing import as_target, declared_provider
from apps.gateway.manifest import read_manifest
from apps.prompts.models import Budget, Price
from qinglong.core.hints import suggest_in_project
from qinglong.core.identifiers import MODEL_NAME
from qinglong.core.refusals import invalid

# Keeps every product and sum of costs inside 64 bits.
MAX_PRICE_MICROS = 100_000 * 10**6


def set_budget(
    *, caller: Caller, project_id: str, window: str, per_caller: bool, ceilings: dict[str, int]
) -> Budget:
    """Set the ceilings given, by their field names. The budget's others stay as they are."""
    action = _action(caller, "budget.set", project_id, window, per_caller)
    action.detail = " ".join(f"{name}={value}" for name, value in ceilings.items())
    with action.changing():
        budget, _ = Budget.objects.update_or_create(
            project_id=project_id, window=window, per_caller=per_caller, defaults=ceilings
        )
    return budget


def clear_budgets(*, caller: Caller, project_id: str, window: str | None, per_caller: bool) -> int:
    """Clear one budget; with no window, all those per caller, or else all. Returns how many."""
    with _action(caller, "budget.clear", project_id, window or "all", per_caller).changing():
        budgets = Budget.objects.filter(project_id=project_id)
        if window:
            budgets = budgets.filter(window=window)
        if window or per_caller:
            budgets = budgets.filter(per_caller=per_caller)
        return budgets.delete()[0]


def set_price(*, caller: Caller, price: Price) -> None:
    action = Action(
        caller,
        "provider.price",
        None,
        Permission.INSTALLATION_MANAGE,
        target=as_target(price.provider),
    )
    action.detail = f"input={price.input_micros} output={price.output_micros}"
    with action.changing():
        models = declared_provider(read_manifest(), price.provider).models
        if MODEL_NAME.check(price.model, "model's name") not in models and models:
            message = f"Provider {price.provider} has no model {price.model}."
            raise invalid(message, hint=suggest_in_project("provider list"))
        action.target = f"{price.provider}/{price.model}"
        if (price.cached_input_micros or 0) > price.input_micros:
            raise invalid("The price of cached input cannot be above that of input.")
        if max(price.input_micros, price.output_micros) > MAX_PRICE_MICROS:
            raise invalid("A price is at most 100000 per million tokens.")
        Price.objects.update_or_create(
            provider=price.provider,
            model=price.model,
            defaults={
                "input_micros": price.input_micros,
                "output_micros": price.output_micros,
                "cached_input_micros": price.cached_input_micros,
            },
        )


def erase_prices(provider: str) -> None:
    """A step in removing a provider, inside that action."""
    Price.objects.filter(provider=provider).delete()


def _action(
    caller: Caller, operation: str, project_id: str, window: str, per_caller: bool
) -> Action:
    target = f"{window} per caller" if per_caller else window
    return Action(caller, operation, project_id, Permission.POLICY_MANAGE, target=target)
