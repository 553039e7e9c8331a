"""What can be asked about providers without changing the manifest."""

from typing import Annotated, Any

import msgspec

from apps.access.roles import Permission
from apps.providers.rates import Rates
from qinglong.core.fields import about
from qinglong.core.identifiers import MODEL_NAME
from qinglong.core.money import format_money, micros
from qinglong.core.operations import Listing, Operation, Output, Page, ProjectOperation
from qinglong.core.terminal import facts, table

# Keeps every product and sum of costs inside 64 bits.
MAX_PRICE_MICROS = 100_000 * 10**6

# It has no shape: a name that is no provider's is refused as that, and never quoted.
ProviderName = Annotated[str, about("The provider's name.", "deepseek", metavar="NAME")]
Model = Annotated[
    str, about("The model's name at the provider.", "deepseek-flash", shape=MODEL_NAME)
]
AllProjects = Annotated[bool, about("In every project. It needs an installation owner.")]


def _price(description: str, example: int, flag: str) -> Any:
    description += " of a million tokens. Over HTTP, in millionths."
    between = (0, MAX_PRICE_MICROS)
    return about(description, example, between=between, flag=flag, metavar="PRICE", parse=micros)


class ProviderSettings(msgspec.Struct, kw_only=True):
    """What an operator gives for a provider. What is absent stays as it is."""

    # Keys of the provider's entry in the manifest.
    fields: dict[str, Any]
    added_models: list[str] = []
    # Keys of `modelOptions`, for the models in `options_for`, or else for all.
    model_options: dict[str, Any] = {}
    options_for: list[str] = []
    # Fields of the provider's Network. None clears one.
    network: dict[str, str | None] = {}


class ProviderSummary(Output):
    name: ProviderName
    api: Annotated[str, about("Its protocol: `openai`, `responses`, `anthropic` or `azure`.")]
    base_url: Annotated[str, about("Where it is.")]
    models: Annotated[list[str], about("Its models, the default first.")]


class ListedProvider(ProviderSummary, omit_defaults=True):
    key: Annotated[str, about("`set`, `none`, `revoked`, or `stale` if the provider has moved.")]
    default: Annotated[bool, about("Whether it is the project's default.")]
    resting: Annotated[dict[str, str], about("Each model that rests, and until when.")] = {}
    failing: Annotated[dict[str, str], about("By model, why its latest call was turned away.")] = {}
    reasoning: Annotated[
        dict[str, str], about("Each model that was seen to reason, and the command to undo that.")
    ] = {}
    needs_no_key: Annotated[bool, about("Whether `set` means that it is called with none.")] = False


class Providers(Page):
    providers: Annotated[list[ListedProvider], about("In the order of their names.")]


class ListProviders(Listing[Providers]):
    """List the providers, and whether this project has a key for each."""

    audited_as = "provider.list"
    allowed_by = (Permission.SECRET_USE, Permission.AUDIT_READ)
    service = "apps.providers.selectors.list_providers"
    http = "GET providers"
    command = "provider list"

    def describe(self, result: Providers) -> str:
        rows = [
            [
                f"{each.name} (default)" if each.default else each.name,
                each.api,
                each.base_url,
                "not needed" if each.needs_no_key else each.key,
                ", ".join(
                    f"{model} (resting until {each.resting[model]})"
                    if model in each.resting
                    else model
                    for model in dict.fromkeys([*each.models, *each.resting])
                ),
            ]
            for each in result.providers
        ]
        empty = "There is no provider. Try: ql3 provider add NAME --base-url URL --model MODEL"
        faults = [
            f"{each.name}/{model} is failing: {fault}"
            for each in result.providers
            for model, fault in each.failing.items()
        ]
        marks = [
            f"{each.name}/{model} was seen to reason, so the start of its text is held back. "
            f"If it does not reason: {undoing}"
            for each in result.providers
            for model, undoing in each.reasoning.items()
        ]
        return "\n".join(
            [table(["name", "api", "url", "key", "models"], rows, empty=empty), *faults, *marks]
        )


class ProjectPolicy(Output, omit_defaults=True):
    revision: Annotated[str, about("Moves with each change.")]
    allowed_providers: Annotated[list[str], about("The providers that the project may call.")]
    allowed_models: Annotated[list[str], about("The models that it may name.")]
    max_input_bytes: Annotated[int, about("Of a call's rendered messages.")]
    max_output_bytes: Annotated[int, about("Of an answer.")]
    max_output_tokens: Annotated[int, about("The highest token limit that a call may ask for.")]
    max_total_tokens: Annotated[int, about("Of a call's input and output together.")]
    max_cost_micros: Annotated[int | None, about("The most that one call may reserve.")]
    price_revision: Annotated[str | None, about("QingLong's. It is not used.")]
    project_quota: Annotated[dict[str, Any] | None, about("QingLong's form of a budget.")] = None
    default_provider: Annotated[str | None, about("The first allowed one if absent.")] = None
    default_model: Annotated[str | None, about("The provider's first if absent.")] = None
    fallback: Annotated[list[str], about("For prompts that name none, as PROVIDER/MODEL.")] = []

    def __str__(self) -> str:
        fields = msgspec.to_builtins(self).items()
        return facts(
            {name: ", ".join(each) if isinstance(each, list) else each for name, each in fields}
        )


class ReadPolicy(ProjectOperation[ProjectPolicy]):
    """Show the project's limits for one call. They change only on the host."""

    audited_as = "policy.read"
    allowed_by = (Permission.SECRET_USE,)
    service = "apps.providers.policies.read_policy"
    http = "GET policy"


class KeyChange(Output):
    name: ProviderName
    projects: Annotated[list[str], about("The projects that now have this key.")]


class SetProviderKey(ProjectOperation[KeyChange]):
    """Set or replace the project's key for a provider.

    Letting a project use a provider for the first time changes the manifest, on the host.
    """

    audited_as = "provider.key.set"
    allowed_by = (Permission.SECRET_MANAGE,)
    service = "apps.providers.keys.set_key"
    http = "PUT providers/{name}/key"

    name: ProviderName
    key: Annotated[str | None, about("Null for a server that needs none.", "the-key", flag="")]
    all_projects: AllProjects = False

    def __repr__(self) -> str:
        return "SetProviderKey()"

    def describe(self, result: KeyChange) -> str:
        return f"Set the key of provider {result.name} in: {', '.join(result.projects)}."


class KeyRevocation(Output):
    name: ProviderName
    key: Annotated[str, about("Always `revoked`.")]


class RevokeProviderKey(ProjectOperation[KeyRevocation]):
    """Erase the project's key for a provider, which stops new calls at once."""

    audited_as = "provider.key.revoke"
    allowed_by = (Permission.SECRET_MANAGE,)
    service = "apps.providers.keys.revoke_key"
    http = "DELETE providers/{name}/key"
    command = "provider revoke NAME"

    name: ProviderName
    all_projects: AllProjects = False

    def describe(self, result: KeyRevocation) -> str:
        return f"Revoked the key of {result.name}."


class ModelPrice(Rates, kw_only=True):
    provider: ProviderName
    model: Model
    tiers: Annotated[list[Rates], about("The rates for longer input, in ascending order.")] = []
    source: Annotated[str | None, about("`typed`, or the list that it was imported from.")] = None
    set_at: Annotated[str | None, about("When it was typed or imported, if that is known.")] = None


class Prices(Output):
    prices: Annotated[list[ModelPrice], about("By provider and model.")]
    unpriced: Annotated[list[str], about("Each PROVIDER/MODEL that has no price.")]

    def __str__(self) -> str:
        rows = [
            [
                f"{price.provider}/{price.model}",
                rates.above_tokens or None,
                *map(format_money, rates.effective),
                price.source,
                price.set_at,
            ]
            for price in self.prices
            for rates in (price, *price.tiers)
        ]
        headings = ["model", "above", "input", "output", "cached input", "cache write"]
        return table([*headings, "source", "date"], rows, empty="No model has a price.")


class ListPrices(ProjectOperation[Prices]):
    """List what a million tokens of each model cost, with the price's source and date."""

    audited_as = "provider.list"
    allowed_by = ListProviders.allowed_by
    service = "apps.providers.prices.list_prices"
    http = "GET prices"

    def describe(self, result: Prices) -> str:
        if not result.unpriced:
            return str(result)
        return (
            f"{result}\nNo price: {', '.join(result.unpriced)}\n"
            "Type each with `ql3 provider price`. Or, with the extra `prices`: "
            "ql3 provider prices --import"
        )


class ImportedPrices(Prices):
    imported: Annotated[list[str], about("Each PROVIDER/MODEL whose price was filled in.")]
    kept: Annotated[list[str], about("Those whose price was typed, and so stays.")]
    unknown: Annotated[list[str], about("The rest: the list has no price per token for them.")]


class ImportPrices(Operation[ImportedPrices]):
    """Fill in the price of every model that genai-prices knows, in US dollars.

    It uses no network, and never replaces a price that was typed. It needs the extra `prices`.
    """

    audited_as = "provider.prices.import"
    allowed_by = (Permission.INSTALLATION_MANAGE,)
    service = "apps.prompts.spending.price_import.import_prices"
    http = "POST prices/import"

    def describe(self, result: ImportedPrices) -> str:
        lines = [str(result), f"Prices imported, in US dollars: {len(result.imported)}."]
        if result.kept:
            lines.append(f"Kept as typed, and counted as dollars too: {', '.join(result.kept)}")
        if result.unknown:
            lines.append(f"genai-prices has no price per token for: {', '.join(result.unknown)}")
            lines.append("Type each: ql3 provider price NAME MODEL --input PRICE --output PRICE")
        return "\n".join(lines)


Above = Annotated[
    int | None,
    about(
        "The tier for calls whose input is longer than this. Its rates apply to all their tokens.",
        between=(1, 10**9),
        flag="--above",
        metavar="TOKENS",
    ),
]


class SetPrice(Operation[ModelPrice]):
    """Set a model's price, for every project. Results then carry their cost.

    A rate that is not given stays as it is. An import never replaces a price that was set here.
    """

    audited_as = "provider.price"
    allowed_by = (Permission.INSTALLATION_MANAGE,)
    service = "apps.providers.prices.set_price"
    http = "PUT prices"
    command = "provider price NAME MODEL"

    provider: ProviderName
    model: Model
    input_micros: Annotated[int | None, _price("The input price", 300_000, "--input")] = None
    output_micros: Annotated[int | None, _price("The output price", 1_200_000, "--output")] = None
    cached_input_micros: Annotated[
        int | None, _price("The cached price", 6000, "--cached-input")
    ] = None
    no_cached_input: Annotated[bool, about("Remove the cached price.")] = False
    cache_write_micros: Annotated[
        int | None, _price("The cache write price", 375_000, "--cache-write")
    ] = None
    no_cache_write: Annotated[bool, about("Charge a cache write 1.25 times the input.")] = False
    above_tokens: Above = None

    def describe(self, result: ModelPrice) -> str:
        lines = [f"A million tokens of {result.model} cost {_in_words(result)}"]
        lines += (
            f"Above {tier.above_tokens} tokens of input, they cost {_in_words(tier)}"
            for tier in result.tiers
        )
        return "\n".join(lines)


def _in_words(rates: Rates) -> str:
    plain, output, read, write = map(format_money, rates.effective)
    cached = "the same as other input" if rates.cached_input_micros is None else read
    return (
        f"{plain} in, and {output} out. Cached input costs {cached}. A cache write costs {write}."
    )


class RemovedPrice(Output):
    provider: ProviderName
    model: Model


class RemovePrice(Operation[RemovedPrice]):
    """Remove a model's price, so that an import may fill it in, or remove one of its tiers."""

    audited_as = "provider.price.remove"
    allowed_by = (Permission.INSTALLATION_MANAGE,)
    service = "apps.providers.prices.remove_price"
    http = "DELETE prices"
    command = "provider remove-price NAME MODEL"

    provider: ProviderName
    model: Model
    above_tokens: Above = None

    def describe(self, result: RemovedPrice) -> str:
        tier = f" above {self.above_tokens} tokens" if self.above_tokens else ""
        return f"Removed the price of {result.provider}/{result.model}{tier}."
