"""Asking for a JSON answer. Whatever the provider promises, the answer is validated here too."""

from collections.abc import Iterator
from typing import Any

import msgspec

from apps.gateway.calls import Call
from apps.packages.content import Message

# What both OpenAI's strict mode and Anthropic accept. Any other keyword risks a 400.
_PLAIN_KEYWORDS = frozenset(
    {
        "type",
        "properties",
        "required",
        "additionalProperties",
        "items",
        "enum",
        "description",
        "title",
    }
)


def with_schema_in_words(call: Call) -> list[Message]:
    """The messages, for a server that cannot be handed the schema. JSON modes need the word."""
    wish = "Answer with JSON alone."
    if call.output_schema:
        wish += f" It must fit this JSON Schema: {msgspec.json.encode(call.output_schema).decode()}"
    *earlier, last = call.messages
    if last.role == "assistant":
        return [Message("system", wish), *call.messages]
    return [*earlier, Message(last.role, f"{last.content}\n\n{wish}")]


def is_plain(schema: dict[str, Any]) -> bool:
    """Only basic keywords, and no object that is open to further keys."""
    return all(
        isinstance(part, dict)
        and part.keys() <= _PLAIN_KEYWORDS
        and "type" in part
        and ("object" not in part["type"] or part.get("additionalProperties") is False)
        and ("array" not in part["type"] or "items" in part)
        for part in _parts(schema)
    )


def requires_every_property(schema: dict[str, Any]) -> bool:
    """Of a plain schema."""
    return all(
        set(part.get("required", [])) == set(part.get("properties", {})) for part in _parts(schema)
    )


def _parts(schema: Any) -> Iterator[Any]:
    yield schema
    if isinstance(schema, dict):
        for child in schema.get("properties", {}).values():
            yield from _parts(child)
        if "items" in schema:
            yield from _parts(schema["items"])
