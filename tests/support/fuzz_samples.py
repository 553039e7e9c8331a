"""Good inputs for the fuzzers to damage, and the last step that several of them share."""

from contextlib import suppress

import msgspec

from apps.gateway.calls import Call
from apps.gateway.protocols import protocol_named
from apps.providers.manifest import Provider
from qinglong.core.refusals import Refusal
from tests.support.conversations import assistant, function, image, user
from tests.support.strict_provider import IMAGE_URL, PDF_URL

APIS = ["openai", "azure", "anthropic", "responses", "ollama"]

SCHEMAS = [
    {
        "type": "object",
        "properties": {
            "number": {"type": "string", "pattern": "^.+$", "maxLength": 40},
            "kind": {"enum": ["a", 1, None], "description": "Which"},
            "lines": {"type": "array", "items": {"$ref": "#/$defs/a"}, "minItems": 0},
        },
        "required": ["number"],
        "additionalProperties": False,
        "$defs": {"a": {"oneOf": [{"type": ["integer", "null"], "multipleOf": 2}, {"const": "x"}]}},
    },
    {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {
            "next": {"$ref": "#", "nullable": True},
            "pair": {"prefixItems": [True], "uniqueItems": True},
        },
        "patternProperties": {"^x": {"not": {"minimum": 1}}},
        "allOf": [{"anyOf": [{"minProperties": 1}, {"format": "date", "exclusiveMaximum": 2.5}]}],
        "dependentRequired": {"next": ["pair"]},
    },
    {"type": "object", "properties": {"number": {"type": "string"}}, "additionalProperties": False},
]
TOOLS = [function("find", **SCHEMAS[0])]
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"number": 1}'}}
MESSAGES = [
    {"role": "developer", "content": "Be brief."},
    user("Look.", image(IMAGE_URL), image("https://example.com/a.png")),
    assistant("A dot.") | {"refusal": None},
    user("And here?", {"type": "file", "file": {"file_data": PDF_URL}}),
    assistant(None) | {"tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": [{"type": "text", "text": "Shipped."}]},
]


def call_to(api, messages, url="http://127.0.0.1/v1", **fields):
    provider = Provider(
        name="acme", base_url=url, allow_plaintext_loopback=True, max_response_bytes=2**20, api=api
    )
    limits = {"max_output_tokens": 100, "max_output_bytes": 2**16}
    return Call(provider=provider, model="m1", messages=messages, **limits, **fields)


def write_in_each_protocol(messages, apis=APIS, **fields):
    for api in apis:
        call = call_to(api, messages, **fields)
        call.upper_bound()
        with suppress(Refusal):
            msgspec.json.decode(msgspec.json.encode(protocol_named(api).body(call)))
