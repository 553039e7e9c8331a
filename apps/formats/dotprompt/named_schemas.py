"""The named schemas of a compiled prompt, which holds each written out where it is used."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from apps.chat.schemas import BadSchema, Schema
from apps.formats.content import Prompt
from apps.formats.dotprompt import front_matter, picoschema
from apps.formats.rules import Problem

# No schema that was published has this keyword.
_NAME = "$name"


class _Use(NamedTuple):
    name: str
    is_optional: bool
    schema: Schema


def named_schemas(prompts: Iterable[Prompt]) -> dict[str, Schema]:
    """By name, as much of each as is used, with its references written out."""
    found: dict[str, Schema] = {}
    uses = [use for prompt in prompts for use in _uses_in(prompt)]
    # Only a required field shows whether the schema itself allows null, so those come last.
    uses.sort(key=lambda use: (not use.is_optional, "description" in use.schema))
    for name, _, schema in uses:
        found[name] = schema | found.get(name, {}) | schema  # In the order of the last.
    return found


def _uses_in(prompt: Prompt) -> Iterator[_Use]:
    for written, compiled in _schemas_of(prompt):
        with suppress(BadSchema):
            outline = picoschema.to_json_schema(written, lambda name: {_NAME: name, "type": "any"})
            yield from _uses(outline, msgspec.json.decode(compiled))


def _schemas_of(prompt: Prompt) -> Iterator[tuple[Any, str]]:
    """Each schema of the prompt, as written and as compiled."""
    if not (dotprompt := prompt.dotprompt):
        return
    try:
        fields = front_matter.fields_in(prompt.template)
    except Problem:
        return  # From a version that read it otherwise, and had no named schemas.
    sections = {"input": dotprompt.input_schema, "output": dotprompt.output_schema}
    for section, compiled in sections.items():
        if compiled and isinstance(fields.get(section), dict):
            yield fields[section].get("schema"), compiled
    for index, tool in enumerate(prompt.tool_definitions):
        yield fields["toolDefs"][index].get("inputSchema"), tool.input_schema


def _uses(outline: Any, compiled: Any) -> Iterator[_Use]:
    """`outline` is `compiled` with a name in the place of each named schema."""
    if not (isinstance(outline, dict) and isinstance(compiled, dict)):
        return
    if isinstance(outline.get(_NAME), str) and _NAME not in compiled:
        is_optional = isinstance(outline["type"], list)
        schema = picoschema.without_null(compiled) if is_optional else dict(compiled)
        if "description" in outline:
            del schema["description"]  # The field's own, which the prompt's file shows.
        yield _Use(outline[_NAME], is_optional, schema)
        return
    for key in outline:
        yield from _uses(outline[key], compiled.get(key))
