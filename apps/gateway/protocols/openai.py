"""OpenAI's chat completions, as OpenAI and the many compatible servers speak them."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from apps.gateway.calls import (
    Call,
    Reply,
    TokenCount,
    Usage,
    bad_reply,
    error_inside_reply,
    known_usage,
    with_user_message,
)
from apps.gateway.finishes import finish_named
from apps.gateway.protocols import structured
from apps.gateway.vendors import structured_mode, token_limit_field, vendor_of
from apps.providers.manifest import Provider


class _Part(msgspec.Struct):
    type: str = ""
    text: str | None = None


class _Text(msgspec.Struct):
    # Mistral's reasoning models send a list of parts.
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _Choice(msgspec.Struct):
    message: _Text | None = None
    delta: _Text | None = None
    finish_reason: str | None = None
    error: Any = None


class _Groq(msgspec.Struct):
    usage: Any = None
    error: Any = None


class _Completion(msgspec.Struct):
    """A whole reply, or one chunk of a stream."""

    model: Any = None
    system_fingerprint: Any = None
    choices: list[_Choice] | None = None
    usage: Any = None
    error: Any = None
    x_groq: _Groq | None = None


class _InputDetails(msgspec.Struct):
    cached_tokens: TokenCount | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: TokenCount
    completion_tokens: TokenCount
    total_tokens: TokenCount | None = None
    prompt_tokens_details: _InputDetails | None = None
    prompt_cache_hit_tokens: TokenCount | None = None  # DeepSeek
    cached_tokens: TokenCount | None = None  # Together


def url(provider: Provider) -> str:
    return provider.url("/chat/completions")


def headers(provider: Provider, key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def body(call: Call) -> dict[str, Any]:
    options, vendor = call.options, vendor_of(call.provider)
    fields = {
        **options.extra_body,
        **sampling_fields(call),
        "model": call.model,
        "messages": call.messages,
        token_limit_field(call): call.max_output_tokens,
        "stream": call.stream,
    }
    if call.output_schema is not None:
        fields |= _asking_for_json(call, call.output_schema)
    if vendor.needs_user_message:
        fields["messages"] = with_user_message(fields["messages"])
    if call.temperature is not None and options.temperature:
        fields["temperature"] = call.temperature
    asks_for_usage = options.stream_usage
    if call.stream and (vendor.takes_stream_options if asks_for_usage is None else asks_for_usage):
        fields["stream_options"] = {"include_usage": True}
    return fields


def sampling_fields(call: Call) -> dict[str, Any]:
    sampling = call.sampling
    fields = {
        # A model that takes no temperature takes no top_p either.
        "top_p": sampling.top_p if call.options.temperature else None,
        "stop": sampling.stop_sequences or None,
        vendor_of(call.provider).seed_field: sampling.seed,
        "reasoning_effort": sampling.reasoning_effort,
    }
    return {name: value for name, value in fields.items() if value is not None}


def read_whole(body: str, reply: Reply) -> str:
    choice = _read(body, reply)
    if choice is None or (choice.message is None and reply.finish in (None, "stop")):
        raise bad_reply("holds no answer")
    return _text_of(choice.message)


def read_stream(events: Iterable[str], reply: Reply) -> Iterator[str]:
    for event in events:
        if event.strip() == "[DONE]":
            reply.finish = reply.finish or "stop"
            return
        if choice := _read(event, reply):
            yield _text_of(choice.delta)


def read_usage(reported: object) -> Usage | None:
    """An answer is not thrown away over its usage: what makes no sense is unknown."""
    try:
        usage = msgspec.convert(reported, _Usage)
    except msgspec.ValidationError:
        return None
    # What a total holds beyond the two counts was generated, and billed, as reasoning.
    output_tokens = max(usage.completion_tokens, (usage.total_tokens or 0) - usage.prompt_tokens)
    details = usage.prompt_tokens_details or _InputDetails()
    cached_tokens = details.cached_tokens or usage.prompt_cache_hit_tokens or usage.cached_tokens
    return known_usage(usage.prompt_tokens, output_tokens, cached_tokens or 0)


def _asking_for_json(call: Call, schema: dict[str, Any]) -> dict[str, Any]:
    mode, is_object = structured_mode(call), schema.get("type") == "object"
    is_taken = is_object or not vendor_of(call.provider).takes_only_object_schemas
    if mode == "schema" and schema and is_taken:
        schema = structured.with_typed_enums(schema)
        strict = structured.is_plain(schema) and not structured.count_optional(schema)
        named = {"name": "answer", "schema": schema, "strict": strict}
        return {"response_format": {"type": "json_schema", "json_schema": named}}
    fields: dict[str, Any] = {"messages": structured.with_schema_in_words(call)}
    if mode != "none" and (is_object or not schema):
        fields["response_format"] = {"type": "json_object"}
    return fields


def _read(source: str, reply: Reply) -> _Choice | None:
    completion = msgspec.json.decode(source, type=_Completion)
    groq = completion.x_groq or _Groq()
    choice = completion.choices[0] if completion.choices else None
    said = (choice and (choice.message or choice.delta)) or _Text()
    if completion.model and isinstance(completion.model, str):
        reply.echoed_model = completion.model
    if reported := completion.usage or groq.usage:
        reply.usage = read_usage(reported) or reply.usage
    reply.is_from_ollama |= completion.system_fingerprint == "fp_ollama"
    reply.has_begun |= bool(said.content or said.reasoning or said.reasoning_content)
    if completion.error or groq.error or (choice and choice.error):
        raise error_inside_reply(reply)
    if said.refusal:
        reply.finish = "content_filter"
    elif choice and choice.finish_reason and reply.finish in (None, "stop"):
        reply.finish = finish_named(choice.finish_reason)
    return choice


def _text_of(said: _Text | None) -> str:
    content = said.content if said else None
    if isinstance(content, list):
        return "".join(part.text or "" for part in content if part.type == "text")
    return content or ""
