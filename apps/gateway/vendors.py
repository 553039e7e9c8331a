"""Where hosted providers depart from OpenAI's chat completions. A model's options beat these."""

from fnmatch import fnmatch
from functools import lru_cache
from typing import Literal

import msgspec

from apps.gateway.calls import Call
from apps.providers.manifest import Provider


class Vendor(msgspec.Struct, frozen=True):
    token_limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    structured_output: Literal["schema", "json"] = "schema"
    takes_stream_options: bool = True
    takes_only_object_schemas: bool = False
    needs_user_message: bool = False
    reasoning_tag: str = "think"
    seed_field: str = "seed"
    # With tools, each of the assistant's earlier messages must have `reasoning_content`.
    needs_earlier_reasoning: bool = False


UNKNOWN = Vendor()
_OPENAI = Vendor(token_limit_field="max_completion_tokens", takes_only_object_schemas=True)
_BEDROCK = Vendor(
    token_limit_field="max_completion_tokens", needs_user_message=True, reasoning_tag="reasoning"
)
_BY_HOST = {
    "*api.openai.com": _OPENAI,
    "api.deepseek.com": Vendor(structured_output="json", needs_earlier_reasoning=True),
    "*.aliyuncs.com": Vendor(structured_output="json", needs_user_message=True),
    "*.googleapis.com": Vendor(needs_user_message=True),
    "openrouter.ai": Vendor(),
    "*.mistral.ai": Vendor(
        takes_stream_options=False, needs_user_message=True, seed_field="random_seed"
    ),
    "api.groq.com": Vendor(token_limit_field="max_completion_tokens"),
    "api.together.*": Vendor(),
    "bedrock-runtime.*.amazonaws.com": _BEDROCK,
    "bedrock-mantle.*.api.aws": _BEDROCK,
}


def vendor_of(provider: Provider) -> Vendor:
    return _OPENAI if provider.api == "azure" else _vendor_at(provider.host)


def token_limit_field(call: Call) -> str:
    return call.options.token_limit_field or vendor_of(call.provider).token_limit_field


def structured_mode(call: Call) -> str:
    return call.options.structured_output or vendor_of(call.provider).structured_output


@lru_cache(maxsize=128)
def _vendor_at(host: str) -> Vendor:
    return next((each for hosts, each in _BY_HOST.items() if fnmatch(host, hosts)), UNKNOWN)
