"""Ollama's own chat API. Unlike its OpenAI route, it can be told not to cut a long prompt."""

from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

import msgspec

from apps.gateway.calls import Call, Reply, TokenCount, error_inside_reply, known_usage
from apps.gateway.finishes import finish_named
from apps.gateway.protocols import openai, structured
from apps.gateway.vendors import structured_mode
from apps.providers.manifest import Provider

# The extra fields that its OpenAI route knows, which go among the options here.
_OPTION_FIELDS = {"top_p", "seed", "stop", "frequency_penalty", "presence_penalty"}

headers = openai.headers


class _Message(msgspec.Struct):
    content: str = ""
    thinking: str = ""


class _Chunk(msgspec.Struct):
    """A whole reply, or one line of a stream."""

    model: Any = None
    message: _Message | None = None
    done: bool = False
    done_reason: str = ""
    prompt_eval_count: TokenCount = 0
    eval_count: TokenCount = 0
    error: Any = None


def url(provider: Provider, route: str = "chat") -> str:
    base = urlsplit(provider.base_url)
    return base._replace(path=f"{base.path.rstrip('/').removesuffix('/v1')}/api/{route}").geturl()


def body(call: Call) -> dict[str, Any]:
    extra = call.options.extra_body | openai.sampling_fields(call)
    options = {name: value for name, value in extra.items() if name in _OPTION_FIELDS}
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    if call.temperature is not None and call.options.temperature:
        options["temperature"] = call.temperature
    fields: dict[str, Any] = {
        "model": call.model,
        "messages": call.messages,
        "stream": call.stream,
        "truncate": False,
        "shift": False,
        "options": options | {"num_predict": call.max_output_tokens},
    }
    if effort := extra.get("reasoning_effort"):
        fields["think"] = effort != "none" and effort
    if call.output_schema is not None:
        mode = structured_mode(call)
        if mode == "schema" and call.output_schema:
            return fields | {"format": call.output_schema}
        fields["messages"] = structured.with_schema_in_words(call)
        if mode != "none":
            fields["format"] = "json"
    return fields


def read_whole(body: str, reply: Reply) -> str:
    return "".join(read_stream([body], reply))


def read_stream(events: Iterable[str], reply: Reply) -> Iterator[str]:
    reply.is_from_ollama = True
    for event in events:
        chunk = msgspec.json.decode(event, type=_Chunk)
        if chunk.error:
            raise error_inside_reply(reply)
        if chunk.done:
            reply.finish = finish_named(chunk.done_reason)
            reply.usage = known_usage(chunk.prompt_eval_count, chunk.eval_count)
            reply.echoed_model = chunk.model if isinstance(chunk.model, str) else None
        if chunk.message:
            reply.has_begun = True
            yield chunk.message.content
