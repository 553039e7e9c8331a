"""Setting what a model costs."""

import msgspec
from msgspec import UNSET

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.providers.editing import as_target, declared_provider
from apps.providers.manifest import read_manifest
from apps.providers.models import Price
from apps.providers.operations import ModelPrice, SetPrice
from qinglong.core.hints import suggest_in_project
from qinglong.core.refusals import invalid


def set_price(caller: Caller, asked: SetPrice) -> ModelPrice:
    provider, model, cached = asked.provider, asked.model, asked.cached_input_micros
    action = Action.of(caller, asked, Permission.INSTALLATION_MANAGE, target=as_target(provider))
    action.detail = f"input={asked.input_micros} output={asked.output_micros}"
    with action.changing():
        models = declared_provider(read_manifest(), provider).models
        if models and model not in models:
            message = f"Provider {provider} has no model {model}."
            raise invalid(message, hint=suggest_in_project("provider list"))
        action.target = f"{provider}/{model}"
        if (cached or 0) > asked.input_micros:
            raise invalid("The price of cached input cannot be above that of input.")
        Price.objects.update_or_create(
            msgspec.structs.asdict(asked), provider=provider, model=model
        )
    shown = UNSET if cached is None else cached
    return ModelPrice(provider, model, asked.input_micros, asked.output_micros, shown)
