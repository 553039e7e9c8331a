"""`ql3 provider`."""

from argparse import ArgumentParser, Namespace

import msgspec

from apps.access.callers import local_caller
from apps.console.management.commands._provider_options import (
    add_key_options,
    add_provider_options,
    provider_key,
    provider_settings,
)
from apps.gateway import keys, policies, providers
from apps.gateway.manifest import Provider
from apps.gateway.misplaced_keys import url_without_keys
from apps.prompts.budgets.changing import erase_prices, set_price
from apps.prompts.budgets.money import format_money, micros
from apps.prompts.models import Price
from qinglong.core.commands import Actions, Ql3Command, given, positive_integer
from qinglong.core.hints import render_hint
from qinglong.core.reports import Report
from qinglong.core.terminal import facts, table

_LIMITS = {
    "input-bytes": "of the rendered messages",
    "output-bytes": "of an answer",
    "output-tokens": "the highest token limit that a call may ask for",
    "total-tokens": "input and output together",
}


class Command(Ql3Command):
    help = "Add providers, and set their keys and the project's policy."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = Actions(parser)
        adding = actions.add("add", add)
        add_provider_options(adding, new=True)
        add_key_options(adding)
        actions.add("list", list_providers)

        checking = actions.add("check", check)
        checking.add_argument("name", metavar="NAME")
        checking.add_argument("-m", "--model", metavar="M", help="default: its default model")
        checking.add_argument("--prompt", metavar="PACKAGE/PROMPT", help="also try its settings")
        checking.add_argument("--temperature", type=float, metavar="T", help="also try this")
        checking.add_argument(
            "--max-output-tokens", type=positive_integer, metavar="N", help="also try this"
        )
        checking.add_argument("--stream", action="store_true", help="also try streaming")

        add_provider_options(actions.add("update", update), new=False)
        actions.add("remove", remove).add_argument("name", metavar="NAME")

        choosing = actions.add("default", default)
        choosing.add_argument("name", metavar="NAME")
        choosing.add_argument("model", metavar="MODEL", nargs="?")

        limiting = actions.add("policy", policy)
        for limit, meaning in _LIMITS.items():
            limiting.add_argument(
                f"--max-{limit}", type=positive_integer, metavar="N", help=meaning
            )
        limiting.add_argument(
            "--allowed-models", nargs="+", metavar="M", help="these, and no other"
        )

        pricing = actions.add("price", price)
        pricing.add_argument("name", metavar="NAME")
        pricing.add_argument("model", metavar="MODEL")
        for side in ("input", "output"):
            pricing.add_argument(
                f"--{side}", type=micros, required=True, metavar="PRICE", help="per million tokens"
            )

        pricing.add_argument(
            "--cached-input", type=micros, metavar="PRICE", help="default: as --input"
        )
        setting = actions.add("set-key", set_key)
        add_key_options(setting)
        for keyed in (setting, actions.add("revoke", revoke)):
            keyed.add_argument("name", metavar="NAME")
            keyed.add_argument("--all-projects", action="store_true", help="in every project")


def add(options: Namespace) -> Report:
    """Add a provider, and give the project its key. The first one is the default."""
    provider, is_new = providers.add_provider(
        caller=local_caller(options.credential),
        project_id=options.project,
        name=options.name,
        settings=provider_settings(options),
        key=provider_key(options),
    )
    text = f"Added provider {provider.name}."
    if not is_new:
        text = f"Set the key of the existing provider {provider.name} in {options.project}."
    text += f"\nTo try it: ql3 provider check {provider.name}"
    return Report(_document(provider), text)


def list_providers(options: Namespace) -> Report:
    """List the providers, and whether this project has a key for each."""
    caller = local_caller(options.credential)
    listed = policies.list_providers(caller=caller, project_id=options.project)
    documents = [
        _document(each.provider) | {"key": each.key_state, "default": each.is_default}
        for each in listed
    ]
    rows = [
        [
            f"{each.provider.name} (default)" if each.is_default else each.provider.name,
            each.provider.api,
            url_without_keys(each.provider.base_url),
            each.key_state,
            ", ".join(each.provider.models),
        ]
        for each in listed
    ]
    empty = "There is no provider. Try: ql3 provider add NAME --base-url URL --model MODEL"
    text = table(["name", "api", "url", "key", "models"], rows, empty=empty)
    return Report({"providers": documents}, text)


def check(options: Namespace) -> Report:
    """Make a tiny call, and say whether the URL, key or model is wrong."""
    from apps.prompts.checking import Trial, check_provider  # The only action that needs httpx.

    checked = check_provider(
        caller=local_caller(options.credential),
        project_id=options.project,
        name=options.name,
        trial=Trial(**{name: getattr(options, name) for name in Trial.__struct_fields__}),
    )
    echoed = checked.echoed_model
    text = f"Provider {options.name} works: {checked.model} answered in {checked.elapsed_ms} ms."
    if checked.settings:
        text += f"\nIt takes {', '.join(checked.settings)}. "
        text += "If a run is still rejected, its values are the cause: try shorter ones."
    if echoed not in (None, checked.model):
        text += f"\nIt calls the model {echoed}. Some servers answer whichever model is asked for."
    advice = checked.advice and render_hint(checked.advice)
    document = {"name": options.name, "ok": True, "model": checked.model, "echoedModel": echoed}
    return Report(document | given(advice=advice), f"{text}\n{advice}" if advice else text)


def update(options: Namespace) -> Report:
    """Change a provider's URL, models or options, for every project."""
    provider, moved = providers.update_provider(
        caller=local_caller(options.credential),
        name=options.name,
        settings=provider_settings(options),
    )
    text = f"Updated provider {provider.name}."
    if moved:
        text += (
            f"\nIts key will not go to the new address until: ql3 provider set-key {provider.name}"
        )
    return Report(_document(provider) | {"needsKey": moved}, text)


def remove(options: Namespace) -> Report:
    """Remove a provider, with its prices, and its key in every project."""
    providers.remove_provider(
        caller=local_caller(options.credential), name=options.name, erase_prices=erase_prices
    )
    return Report({"name": options.name, "removed": True}, f"Removed provider {options.name}.")


def default(options: Namespace) -> Report:
    """Choose the provider and model that the project uses when nobody names one."""
    model = policies.set_default(
        caller=local_caller(options.credential),
        project_id=options.project,
        name=options.name,
        model=options.model,
    )
    text = f"The default is now {model} of provider {options.name}."
    return Report({"provider": options.name, "model": model}, text)


def policy(options: Namespace) -> Report:
    """Show the project's limits for one call, or change those given."""
    caller = local_caller(options.credential)
    fields = given(
        maxInputBytes=options.max_input_bytes,
        maxOutputBytes=options.max_output_bytes,
        maxOutputTokens=options.max_output_tokens,
        maxTotalTokens=options.max_total_tokens,
        allowedModels=options.allowed_models,
    )
    if fields:
        current = policies.change_policy(caller=caller, project_id=options.project, fields=fields)
    else:
        current = policies.read_policy(caller=caller, project_id=options.project)
    document = msgspec.to_builtins(current)
    shown = {
        name: ", ".join(value) if isinstance(value, list) else value
        for name, value in document.items()
    }
    return Report(document, facts(shown))


def price(options: Namespace) -> Report:
    """Set a model's price, for every project. Results then carry their cost."""
    row = Price(
        provider=options.name,
        model=options.model,
        input_micros=options.input,
        output_micros=options.output,
        cached_input_micros=options.cached_input,
    )
    set_price(caller=local_caller(options.credential), price=row)
    return Report(
        {
            "provider": row.provider,
            "model": row.model,
            "inputMicros": row.input_micros,
            "outputMicros": row.output_micros,
        },
        f"A million tokens of {row.model} cost {format_money(row.input_micros)} in, "
        f"and {format_money(row.output_micros)} out.",
    )


def set_key(options: Namespace) -> Report:
    """Set or replace the project's key for a provider."""
    project_ids = keys.set_key(
        caller=local_caller(options.credential),
        project_id=None if options.all_projects else options.project,
        name=options.name,
        key=provider_key(options),
    )
    text = f"Set the key of provider {options.name} in: {', '.join(project_ids)}."
    return Report({"name": options.name, "projects": project_ids}, text)


def revoke(options: Namespace) -> Report:
    """Erase the project's key for a provider, which stops new calls at once."""
    keys.revoke_key(
        caller=local_caller(options.credential),
        project_id=None if options.all_projects else options.project,
        name=options.name,
    )
    return Report({"name": options.name, "key": "revoked"}, f"Revoked the key of {options.name}.")


def _document(provider: Provider) -> dict[str, object]:
    return {
        "name": provider.name,
        "api": provider.api,
        "baseUrl": url_without_keys(provider.base_url),
        "models": provider.models,
    }
