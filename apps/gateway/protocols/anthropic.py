"""Anthropic's Messages API."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from apps.gateway.calls import Call, Failure, Finish, Reply, TokenCount, bad_reply, known_usage
from apps.gateway.errors import ProviderError, cut_short, error_inside_reply
from apps.gateway.manifest import Provider
from apps.gateway.protocols import structured
from qinglong.core.refusals import Reason, Spent

PATH = "/messages"

# The version that compatible servers know, and the last that takes a temperature.
_DEFAULT_VERSION = "2023-06-01"
_FIRST_VERSION_WITHOUT_TEMPERATURE = "2026-10-21"

_FINISHES: dict[str, Finish] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
    "tool_use": "tool_call",
}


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


def headers(provider: Provider, key: str | None) -> dict[str, str]:
    version = {"anthropic-version": provider.api_version or _DEFAULT_VERSION}
    return version | {"x-api-key": key} if key else version


def body(call: Call) -> dict[str, Any]:
    options, messages = call.provider.options_for(call.model), call.messages
    fields = {
        **options.extra_body,
        "model": call.model,
        "max_tokens": call.max_output_tokens,
        "stream": call.stream,
    }
    if (schema := call.output_schema) is not None:
        if options.structured_output in (None, "schema") and structured.is_plain(schema):
            answer_format = {"format": {"type": "json_schema", "schema": schema}}
            fields["output_config"] = fields.get("output_config", {}) | answer_format
        else:
            messages = structured.with_schema_in_words(call)
    if system := [message.content for message in messages if message.role == "system"]:
        fields["system"] = "\n\n".join(system)
    fields["messages"] = [message for message in messages if message.role != "system"]
    if call.temperature is not None:
        _check_takes_temperature(call.provider)
        fields["temperature"] = call.temperature
    return fields


def read_whole(body: bytes, reply: Reply) -> Iterator[str]:
    message = _decode(body)
    if message.content is None:
        raise bad_reply("holds no answer")
    _note(reply, message.model, message.stop_reason, _counts(message))
    yield "".join(block.text for block in message.content if block.type == "text")


def read_stream(events: Iterable[str], reply: Reply) -> Iterator[str]:
    model, counts = None, {}
    for event in map(_decode, events):
        if event.type == "message_start" and event.message:
            model, counts = event.message.model, _counts(event.message)
        elif event.type == "content_block_delta" and event.delta:
            yield event.delta.text if event.delta.type == "text_delta" else ""
        elif event.type == "message_delta" and event.delta:
            # The counts are cumulative, and the opening one for output is only a placeholder.
            counts = counts | {"output_tokens": None} | _counts(event)
            _note(reply, model, event.delta.stop_reason, counts)
        elif event.type == "message_stop" and reply.finish:
            return
    raise cut_short()


def is_validation(error: ProviderError) -> bool:
    # A 400 that blocks generated output has the same type as any other, so few can be told apart.
    return error.is_too_long


def _check_takes_temperature(provider: Provider) -> None:
    if (provider.api_version or _DEFAULT_VERSION) >= _FIRST_VERSION_WITHOUT_TEMPERATURE:
        raise Failure(
            Reason.POLICY_REJECTED,
            f"Version {provider.api_version} of Anthropic's API takes no temperature.",
            spent=Spent.NO,
            hint=f"ql3 provider update {provider.name} --api-version {_DEFAULT_VERSION}",
        )


def _decode(source: bytes | str) -> _Message:
    message = msgspec.json.decode(source, type=_Message)
    if message.error:
        raise error_inside_reply()
    return message


def _counts(message: _Message) -> dict[str, Any]:
    reported = message.usage if isinstance(message.usage, dict) else {}
    return {name: count for name, count in reported.items() if count is not None}


def _note(reply: Reply, model: object, stop_reason: str | None, counts: dict[str, Any]) -> None:
    reply.echoed_model = model if isinstance(model, str) else None
    if stop_reason:
        reply.finish = _FINISHES.get(stop_reason, "unknown")
    try:
        usage = msgspec.convert(counts, _Usage)
    except msgspec.ValidationError:
        return
    cached = usage.cache_creation_input_tokens + usage.cache_read_input_tokens
    reply.usage = known_usage(usage.input_tokens + cached, usage.output_tokens)
