"""Changing one key of a file's front matter, and no other character of the file."""

import copy
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode

from apps.formats.dotprompt.front_matter import (
    fields_in,
    read_front_matter,
    setting_meant_by,
    split,
)
from apps.formats.dotprompt.picoschema import field_name
from apps.formats.rules import Problem
from apps.formats.yaml_text import Keys

# With None, the key is left out.
Value = str | float | None


def read_setting(text: str, name: str) -> Any:
    """`name` is as in `config.temperature`. The file may spell it in any way that is taken."""
    fields = fields_in(text)
    return _value_at(fields, _keys_of(name, fields))


def with_setting(text: str, name: str, value: Value) -> str:
    return _with_value(text, _keys_of(name, fields_in(text)), value)


def with_parameter(text: str, name: str, description: str) -> str:
    """Declare a required text, unless the file leaves its parameters to be inferred."""
    schema = _value_at(fields_in(text), ("input", "schema"))
    if schema is None or (isinstance(schema, dict) and name in map(field_name, schema)):
        return text
    if not isinstance(schema, dict) or isinstance(schema.get("properties"), dict):
        raise Problem("This prompt has a JSON Schema. Add the parameter there.")
    written = f"string, {description}" if description else "string"
    return _with_value(text, ("input", "schema", name), written)


def _with_value(text: str, keys: Keys, value: Value) -> str:
    fields = fields_in(text)
    if _value_at(fields, keys) == value:
        return text
    if split(text).header == (0, 0):
        text = f"---\n---\n{text}"
    start, end = split(text).header
    header, expected = text[start:end], _changed(fields, keys, value)
    # Each try is read back, so that an alias, or text that needs quotes, cannot change more.
    for spelling in _spellings(value):
        rewritten = _rewrite(header, keys, spelling)
        with suppress(Problem):
            if _pruned(read_front_matter(rewritten, 1).fields) == _pruned(expected):
                return text[:start] + rewritten + text[end:]
    raise Problem(f"{'.'.join(keys)} is written in a way that can only be changed by hand.")


def _spellings(value: Value) -> Iterator[str | None]:
    if isinstance(value, str):
        yield value
        yield json.dumps(value, ensure_ascii=False)
    else:
        yield None if value is None else f"{value:f}".rstrip("0").rstrip(".")


def _rewrite(header: str, keys: Keys, spelling: str | None) -> str:
    node = YAML(typ="safe", pure=True).compose(header)
    # Each mapping on the way to the key, with the key that was found in it.
    trail: list[tuple[MappingNode, Node]] = []
    for name in keys:
        entries = node.value if isinstance(node, MappingNode) else []
        if not (entry := next((each for each in entries if each[0].value == name), None)):
            break
        trail.append((node, entry[0]))
        node = entry[1]
    parent = trail[-1][1] if trail else None
    if spelling is None:
        if len(trail) < len(keys):
            return header
        end = _value_span(header, trail[-1][1], node)[1]
        return _without_entry(header, trail, end)
    missing = keys[len(trail) :]
    if missing and isinstance(node, MappingNode) and node.flow_style:
        at = header.index("{", node.start_mark.index) + 1
        return header[:at] + _flow(missing, spelling) + (", " if node.value else "") + header[at:]
    if parent is None:
        return header + _block(missing, spelling, node.start_mark.column if node else 0)
    if missing and (isinstance(node, MappingNode) or node.value == ""):
        indent = node.value[0][0].start_mark.column if node.value else parent.start_mark.column + 2
        at = header.index("\n", parent.end_mark.index) + 1
        return header[:at] + _block(missing, spelling, indent) + header[at:]
    start, end = _value_span(header, parent, node)
    written = f"{{{_flow(missing, spelling)}}}" if missing else spelling
    return header[:start] + (" " if start == end else "") + written + header[end:]


def _value_span(header: str, key: Node, value: Node) -> tuple[int, int]:
    if isinstance(value, ScalarNode) and not (value.value or value.style):
        after_colon = header.find(":", key.end_mark.index) + 1
        return after_colon, after_colon
    start = value.start_mark.index
    return start, start + len(header[start : value.end_mark.index].rstrip())


def _without_entry(header: str, trail: list[tuple[MappingNode, Node]], end: int) -> str:
    mapping, key = trail[-1]
    before, after = header[: key.start_mark.index], header[end:]
    if mapping.flow_style:
        rest = re.sub(r"\A\s*, *", "", after)
        return (re.sub(r", *\Z", "", before) if rest == after else before) + rest
    if after.lstrip(" \t").startswith("#"):
        return before + after.lstrip(" \t")
    before = before.rstrip(" ")
    if len(mapping.value) == 1 and len(trail) > 1:
        before = re.sub(rf"(?m)^ *{re.escape(trail[-2][1].value)}: *\n\Z", "", before)
    return before + after.partition("\n")[2]


def _block(keys: Keys, spelling: str, indent: int) -> str:
    lines = [f"{' ' * (indent + 2 * depth)}{key}:" for depth, key in enumerate(keys)]
    return "\n".join(lines) + f" {spelling}\n"


def _flow(keys: Keys, spelling: str) -> str:
    return ": {".join(keys) + f": {spelling}" + "}" * (len(keys) - 1)


def _keys_of(name: str, fields: dict[str, Any]) -> Keys:
    config = fields.get("config")
    written: list[Keys] = [(key,) for key in fields]
    written += [("config", key) for key in config] if isinstance(config, dict) else []
    meant = (keys for keys in written if setting_meant_by(".".join(keys)) == name)
    return next(meant, tuple(name.split(".")))


def _value_at(value: Any, keys: Keys) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _changed(fields: Any, keys: Keys, value: Value) -> Any:
    if not keys:
        return value
    fields = copy.copy(fields) if isinstance(fields, dict) else {}
    fields[keys[0]] = _changed(fields.get(keys[0]), keys[1:], value)
    return fields


def _pruned(value: Any) -> Any:
    """A key that holds nothing is as good as none."""
    if not isinstance(value, dict):
        return value
    inner = {key: _pruned(each) for key, each in value.items()}
    return {key: each for key, each in inner.items() if each not in (None, {})}
