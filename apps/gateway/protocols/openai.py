"""OpenAI's chat completions, as OpenAI and the many compatible servers speak them."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from apps.gateway.calls import Call, Finish, Reply, TokenCount, Usage, bad_reply, known_usage
from apps.gateway.errors import ProviderError, cut_short, error_inside_reply
from apps.gateway.manifest import Provider
from apps.gateway.protocols import structured

PATH = "/chat/completions"

_FINISHES: dict[str, Finish] = {
    "stop": "stop",
    "length": "length",
    "content_filter": "content_filter",
    "tool_calls": "tool_call",
    "function_call": "tool_call",
}
_HOSTS_WITHOUT_SCHEMAS = ("api.deepseek.com", ".aliyuncs.com")
_VALIDATION_LABELS = {
    "invalid_request_error",
    "exceed_context_size_error",  # llama.cpp
    "badrequesterror",  # vLLM
    "invalid_argument",  # Gemini
    "arrearage",  # DashScope
}


class _Text(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Text | None = None
    delta: _Text | None = None
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: TokenCount
    completion_tokens: TokenCount
    total_tokens: TokenCount | None = None


class _Completion(msgspec.Struct):
    """A whole reply, or one chunk of a stream."""

    model: Any = None
    choices: list[_Choice] | None = None
    usage: Any = None
    error: Any = None


def headers(provider: Provider, key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def body(call: Call) -> dict[str, Any]:
    options = call.provider.options_for(call.model)
    fields = {
        **options.extra_body,
        "model": call.model,
        "messages": call.messages,
        options.token_limit_field or _token_limit_field(call.provider): call.max_output_tokens,
        "stream": call.stream,
    }
    if call.output_schema is not None:
        fields |= _asking_for_json(call, call.output_schema)
    if call.temperature is not None:
        fields["temperature"] = call.temperature
    if call.stream and options.stream_usage:
        fields["stream_options"] = {"include_usage": True}
    return fields


def read_whole(body: bytes, reply: Reply) -> Iterator[str]:
    choice = _read(body, reply)
    if choice is None or choice.message is None:
        raise bad_reply("holds no answer")
    if choice.message.refusal:
        reply.finish = "content_filter"
    yield choice.message.content or ""


def read_stream(events: Iterable[str], reply: Reply) -> Iterator[str]:
    for event in events:
        if event.strip() == "[DONE]":
            if reply.finish is None:
                break
            return
        choice = _read(event, reply)
        if choice and choice.delta:
            if choice.delta.refusal:
                reply.finish = "content_filter"
            yield choice.delta.content or ""
    raise cut_short()


def is_validation(error: ProviderError) -> bool:
    return bool(error.labels & _VALIDATION_LABELS) and not error.is_filter


def _is_openais_own(provider: Provider) -> bool:
    return provider.api == "azure" or provider.host.endswith("api.openai.com")


def _token_limit_field(provider: Provider) -> str:
    # OpenAI's reasoning models refuse max_tokens; other servers may know nothing else.
    return "max_completion_tokens" if _is_openais_own(provider) else "max_tokens"


def _asking_for_json(call: Call, schema: dict[str, Any]) -> dict[str, Any]:
    provider, is_object = call.provider, schema.get("type") == "object"
    usual = "json" if provider.host.endswith(_HOSTS_WITHOUT_SCHEMAS) else "schema"
    mode = provider.options_for(call.model).structured_output or usual
    # OpenAI takes only an object at the top.
    if mode == "schema" and schema and (is_object or not _is_openais_own(provider)):
        strict = structured.is_plain(schema) and structured.requires_every_property(schema)
        named = {"name": "answer", "schema": schema, "strict": strict}
        return {"response_format": {"type": "json_schema", "json_schema": named}}
    fields: dict[str, Any] = {"messages": structured.with_schema_in_words(call)}
    if mode != "none" and (is_object or not schema):
        fields["response_format"] = {"type": "json_object"}
    return fields


def _read(source: bytes | str, reply: Reply) -> _Choice | None:
    completion = msgspec.json.decode(source, type=_Completion)
    if completion.error:
        raise error_inside_reply()
    if completion.model and isinstance(completion.model, str):
        reply.echoed_model = completion.model
    reply.usage = _usage(completion.usage) or reply.usage
    if not completion.choices:
        return None
    choice = completion.choices[0]
    if choice.finish_reason and reply.finish != "content_filter":
        reply.finish = _FINISHES.get(choice.finish_reason, "unknown")
    return choice


def _usage(reported: object) -> Usage | None:
    """An answer is not thrown away over its usage: what makes no sense is unknown."""
    try:
        usage = msgspec.convert(reported, _Usage)
    except msgspec.ValidationError:
        return None
    # What a total holds beyond the two counts was generated, and billed, as reasoning.
    output_tokens = max(usage.completion_tokens, (usage.total_tokens or 0) - usage.prompt_tokens)
    return known_usage(usage.prompt_tokens, output_tokens)
