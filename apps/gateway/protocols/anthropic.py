"""Anthropic's Messages API."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from apps.gateway.calls import (
    Call,
    Failure,
    Reply,
    TokenCount,
    bad_reply,
    error_inside_reply,
    known_usage,
    with_user_message,
)
from apps.gateway.finishes import finish_named
from apps.gateway.protocols import structured
from apps.gateway.vendors import structured_mode
from apps.packages.content import Message
from apps.providers.manifest import Provider
from qinglong.core.hints import suggest
from qinglong.core.refusals import Reason, Spent

# The version that compatible servers know, and the last that takes a temperature.
_DEFAULT_VERSION = "2023-06-01"
_FIRST_VERSION_WITHOUT_TEMPERATURE = "2026-10-21"

# Its limits on one request's schema.
_MAX_OPTIONAL_FIELDS = 24
_MAX_UNIONS = 16


class _Block(msgspec.Struct):
    """A block of content, or an event's delta."""

    type: str = ""
    text: str = ""
    stop_reason: str | None = None


class _Message(msgspec.Struct):
    """A whole reply, or one event of a stream."""

    type: str = ""
    model: Any = None
    content: list[_Block] | None = None
    stop_reason: str | None = None
    usage: Any = None
    error: Any = None
    message: "_Message | None" = None
    delta: _Block | None = None


class _Usage(msgspec.Struct):
    input_tokens: TokenCount
    output_tokens: TokenCount
    cache_creation_input_tokens: TokenCount = 0
    cache_read_input_tokens: TokenCount = 0


def url(provider: Provider) -> str:
    return provider.url("/messages")


def headers(provider: Provider, key: str | None) -> dict[str, str]:
    version = {"anthropic-version": provider.api_version or _DEFAULT_VERSION}
    return version | {"x-api-key": key} if key else version


def body(call: Call) -> dict[str, Any]:
    options, messages = call.options, call.messages
    fields = {
        **options.extra_body,
        "model": call.model,
        "max_tokens": call.max_output_tokens,
        "stream": call.stream,
    }
    if stops := call.sampling.stop_sequences:
        fields["stop_sequences"] = stops
    if call.output_schema is not None:
        if structured_mode(call) == "schema" and (schema := _as_it_takes(call.output_schema)):
            answer_format = {"format": {"type": "json_schema", "schema": schema}}
            fields["output_config"] = fields.get("output_config", {}) | answer_format
        else:
            messages = structured.with_schema_in_words(call)
    messages = with_user_message(messages)
    if system := [message.content for message in messages if message.role == "system"]:
        fields["system"] = "\n\n".join(system)
    *earlier, last = (message for message in messages if message.role != "system")
    if last.role == "assistant":  # It refuses white space at the end of an answer to continue.
        last = Message(last.role, last.content.rstrip())
    fields["messages"] = [*earlier, last]
    if call.temperature is not None and options.temperature:
        _check_takes_temperature(call.provider)
        fields["temperature"] = call.temperature
    return fields


def read_whole(body: str, reply: Reply) -> str:
    message = _decode(body, reply)
    if message.content is None:
        raise bad_reply("holds no answer")
    _note(reply, message.model, message.stop_reason, _counts(message))
    return "".join(block.text for block in message.content if block.type == "text")


def read_stream(events: Iterable[str], reply: Reply) -> Iterator[str]:
    model, counts = None, {}
    for event in (_decode(source, reply) for source in events):
        if event.type == "message_start" and event.message:
            model, counts = event.message.model, _counts(event.message)
        elif event.type == "content_block_delta" and event.delta:
            reply.has_begun = True
            yield event.delta.text if event.delta.type == "text_delta" else ""
        elif event.type == "message_delta" and event.delta:
            # The counts are cumulative, and the opening one for output is only a placeholder.
            counts = counts | {"output_tokens": None} | _counts(event)
            _note(reply, model, event.delta.stop_reason, counts)
        elif event.type == "message_stop":
            reply.finish = reply.finish or "stop"
            return


def _as_it_takes(schema: dict[str, Any]) -> dict[str, Any] | None:
    """A form that it takes, and whose answers all fit the author's schema, if there is one."""
    schema = structured.with_typed_enums(schema)
    if not structured.is_plain(schema):
        return None
    schema = structured.rewrite(schema, _without_needless_null)
    unions = sum(isinstance(part["type"], list) for part in structured.parts(schema))
    if unions > _MAX_UNIONS or structured.count_optional(schema) > _MAX_OPTIONAL_FIELDS:
        return None
    return structured.rewrite(schema, _without_type_of_mixed_enum)


def _without_needless_null(part: dict[str, Any], is_optional: bool) -> dict[str, Any]:
    """A field that may be left out need not also be null, which would count as a union."""
    match part["type"]:
        case [kind, "null"] | ["null", kind] if is_optional:
            values = [value for value in part.get("enum", ()) if value is not None]
            return part | {"type": kind} | ({"enum": values} if values else {})
    return part


def _without_type_of_mixed_enum(part: dict[str, Any], is_optional: bool) -> dict[str, Any]:
    """It refuses an enum under a list of types."""
    is_mixed = "enum" in part and isinstance(part["type"], list)
    return {key: value for key, value in part.items() if key != "type" or not is_mixed}


def _check_takes_temperature(provider: Provider) -> None:
    if (provider.api_version or _DEFAULT_VERSION) >= _FIRST_VERSION_WITHOUT_TEMPERATURE:
        raise Failure(
            Reason.POLICY_REJECTED,
            f"Version {provider.api_version} of Anthropic's API takes no temperature.",
            spent=Spent.NO,
            hint=suggest("provider update", provider.name, "--api-version", _DEFAULT_VERSION),
        )


def _decode(source: str, reply: Reply) -> _Message:
    message = msgspec.json.decode(source, type=_Message)
    if message.error:
        raise error_inside_reply(reply)
    return message


def _counts(message: _Message) -> dict[str, Any]:
    reported = message.usage if isinstance(message.usage, dict) else {}
    return {name: count for name, count in reported.items() if count is not None}


def _note(reply: Reply, model: object, stop_reason: str | None, counts: dict[str, Any]) -> None:
    reply.echoed_model = model if isinstance(model, str) else None
    if stop_reason:
        reply.finish = finish_named(stop_reason)
    try:
        usage = msgspec.convert(counts, _Usage)
    except msgspec.ValidationError:
        return
    cached = usage.cache_creation_input_tokens + usage.cache_read_input_tokens
    reply.usage = known_usage(
        usage.input_tokens + cached, usage.output_tokens, usage.cache_read_input_tokens
    )
