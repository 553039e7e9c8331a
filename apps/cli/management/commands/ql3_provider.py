"""The commands of `ql3 provider` that read a key, or change the manifest and so run on the host."""

from argparse import Namespace
from functools import partial
from importlib.util import find_spec

import msgspec

from apps.cli.arguments import Arguments, argument, positive_integer, switch
from apps.cli.declaring import Backend, command, django_command, perform_and_report, read_input
from apps.cli.printing import Report
from apps.cli.provider_options import (
    KEY_OPTIONS,
    add_provider_options,
    provider_key,
    provider_settings,
)
from apps.providers.operations import ImportPrices, ListPrices, ReadPolicy, SetProviderKey
from qinglong.core.fields import given
from qinglong.core.refusals import render_hint, suggest

Command = django_command("provider")


def _limit(name: str, meaning: str) -> Arguments:
    return argument(f"--max-{name}", type=positive_integer, metavar="N", help=meaning)


@command("provider add NAME", partial(add_provider_options, new=True), KEY_OPTIONS)
def add(options: Namespace, backend: Backend) -> Report:
    """Add a provider, and give the project its key. The first one is the default."""
    caller = backend.caller_on_host()
    from apps.providers.providers import add_provider

    provider, is_new = add_provider(
        caller=caller,
        project_id=backend.project_id,
        name=options.name,
        settings=provider_settings(options),
        key=provider_key(options, options.name),
    )
    text = f"Added provider {provider.name}."
    if not is_new:
        how = "no key" if options.no_key else "this key"
        text = f"Provider {provider.name} exists already. {backend.project_id} calls it with {how}."
    typed = ["price", provider.name, provider.models[0], "--input", "PRICE", "--output", "PRICE"]
    pricing = ["prices", "--import"] if find_spec("genai_prices") else typed
    text += "\n" + render_hint(suggest("provider", *pricing, lead="To price its models:"))
    return Report(provider, f"{text}\nTo try it: ql3 provider check {provider.name}")


@command("provider update NAME", partial(add_provider_options, new=False))
def update(options: Namespace, backend: Backend) -> Report:
    """Change a provider's URL, models or options, for every project."""
    caller = backend.caller_on_host()
    from apps.providers.providers import update_provider

    provider, moved = update_provider(
        caller=caller, name=options.name, settings=provider_settings(options)
    )
    text = f"Updated provider {provider.name}."
    if moved:
        text += (
            f"\nIts key will not go to the new address until: ql3 provider set-key {provider.name}"
        )
    return Report(msgspec.to_builtins(provider) | {"needsKey": moved}, text)


@command("provider remove NAME")
def remove(options: Namespace, backend: Backend) -> Report:
    """Remove a provider, with its prices, and its key in every project."""
    caller = backend.caller_on_host()
    from apps.providers.providers import remove_provider

    remove_provider(caller=caller, name=options.name)
    return Report({"name": options.name, "removed": True}, f"Removed provider {options.name}.")


@command("provider default NAME", argument("model", metavar="MODEL", nargs="?"))
def default(options: Namespace, backend: Backend) -> Report:
    """Choose the provider and model that the project uses when nobody names one."""
    caller = backend.caller_on_host()
    from apps.providers.policies import set_default

    model = set_default(
        caller=caller, project_id=backend.project_id, name=options.name, model=options.model
    )
    text = f"The default is now {model} of provider {options.name}."
    return Report({"provider": options.name, "model": model}, text)


@command(
    "provider fallback",
    argument("names", metavar="PROVIDER/MODEL", nargs="*", help="in the order to try them"),
    switch("--none", "remove the project's fallbacks"),
)
def fallback(options: Namespace, backend: Backend) -> Report:
    """Choose where a call goes when its provider turns it away, for prompts that do not say."""
    if bool(options.names) == options.none:
        options.parser.error("give either PROVIDER/MODEL or --none")
    caller = backend.caller_on_host()
    from apps.providers.policies import set_fallback

    names = set_fallback(caller=caller, project_id=backend.project_id, names=options.names)
    text = f"Calls fall back to {', then '.join(names)}." if names else "There is no fallback."
    return Report({"fallback": names}, text)


@command(
    "provider policy",
    _limit("input-bytes", "of the rendered messages"),
    _limit("output-bytes", "of an answer"),
    _limit("output-tokens", "the highest token limit that a call may ask for"),
    _limit("total-tokens", "input and output together"),
    argument("--allowed-models", nargs="+", metavar="M", help="these, and no other"),
)
def policy(options: Namespace, backend: Backend) -> Report:
    """Show the project's limits for one call, or change those given."""
    fields = given(
        maxInputBytes=options.max_input_bytes,
        maxOutputBytes=options.max_output_bytes,
        maxOutputTokens=options.max_output_tokens,
        maxTotalTokens=options.max_total_tokens,
        allowedModels=options.allowed_models,
    )
    if not fields:
        return perform_and_report(backend, ReadPolicy(project_id=backend.project_id))
    caller = backend.caller_on_host()
    from apps.providers.policies import change_policy

    changed = change_policy(caller=caller, project_id=backend.project_id, fields=fields)
    return Report(changed, str(changed))


@command(
    "provider prices",
    argument(
        "--import",
        dest="imports",
        action="store_true",
        help="first fill in those that genai-prices knows, in US dollars; typed prices stay",
    ),
)
def prices(options: Namespace, backend: Backend) -> Report:
    """List what a million tokens of each model cost, with the price's source and date."""
    request = ImportPrices() if options.imports else ListPrices(project_id=backend.project_id)
    return perform_and_report(backend, request)


@command("provider set-key NAME", KEY_OPTIONS, like=SetProviderKey)
def set_key(options: Namespace, backend: Backend) -> Report:
    key = provider_key(options, options.name)
    return perform_and_report(backend, read_input(SetProviderKey, options, backend, key=key))
