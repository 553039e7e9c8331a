"""The YAML that opens a .prompt file."""

import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

import msgspec
from ruamel.yaml import YAML, MappingNode, Node, SequenceNode
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from apps.packages.problems import Problem, line_at
from qinglong.core.documents import MAX_DEPTH, read_json
from qinglong.core.refusals import Refusal

MAX_CHARACTERS = 64 * 1024

# Blank lines and comments, such as a licence, may come first.
_OPENING = re.compile(r"(?P<preamble>(?:#.*+\n|[^\S\n]*+\n)*+)[^\S\n]*+---[^\S\n]*+(?:#.*+)?\n")
_CLOSING = re.compile(r"^---[^\S\n]*+$", re.MULTILINE)
_FALSE_SPACE = re.compile(r"^(?: *|[^:\n]*:)[\xa0\u3000]", re.MULTILINE)

Keys = tuple[str, ...]


class Parts(msgspec.Struct, frozen=True):
    """Where a file's front matter and body lie."""

    header: tuple[int, int]
    body: tuple[int, int]


class FrontMatter(msgspec.Struct, frozen=True):
    fields: dict[str, Any]
    lines: dict[Keys, int]

    def line(self, *keys: str) -> int:
        """Of that key, or else of the nearest one above it."""
        return self.lines.get(keys) or (self.line(*keys[:-1]) if keys else 1)


class _Constructor(SafeConstructor):
    """Keeps a date as the text it was written as, since JSON has no dates."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_yaml_str)


def split(text: str) -> Parts:
    opening = _OPENING.match(text)
    closing = opening and _CLOSING.search(text, opening.end())
    if opening and closing:
        rest = text[closing.end() :]
        start = len(text) - len(rest.lstrip())
        return Parts((opening.end(), closing.start()), (start, start + len(rest.strip())))
    if opening and "#" not in opening["preamble"]:
        raise Problem("The front matter is never closed by a line of ---.", 1)
    return Parts((0, 0), (0, len(text)))


def read_front_matter(header: str, first_line: int) -> FrontMatter:
    if len(header) > MAX_CHARACTERS:
        raise Problem(f"The front matter holds over {MAX_CHARACTERS} characters.", first_line)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        with warnings.catch_warnings(action="ignore"):
            root = yaml.compose(header)
            if root is None:
                return FrontMatter({}, {})
            lines = _key_lines(root, first_line)
            document = json.dumps(yaml.constructor.construct_document(root))
        fields = read_json(document, "The front matter", quote=True)
    except YAMLError as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        message = f"The front matter is not YAML: {cause or 'it holds a forbidden character'}."
        raise Problem(message, first_line + (mark.line if mark else 0)) from None
    except RecursionError:
        raise Problem(f"The front matter nests more than {MAX_DEPTH} deep.", first_line) from None
    except (TypeError, ValueError, LookupError, AssertionError):
        raise Problem("The front matter holds a value that is not JSON.", first_line) from None
    except Refusal as refusal:
        raise Problem(refusal.message, first_line) from None
    if not isinstance(fields, dict):
        raise Problem("The front matter must be keys and values.", first_line)
    return FrontMatter(fields, lines)


def false_spaces(text: str, header: str) -> Iterator[Problem]:
    """Text pasted from a web page can look right, and fail with an error that blames all else."""
    if found := _FALSE_SPACE.search(header):
        message = "This line has a no-break or full-width space where YAML needs a plain one."
        yield Problem(message, line_at(text, text.index(header) + found.start()))


def _key_lines(root: Node, first_line: int) -> dict[Keys, int]:
    """Follows every alias, so a bomb is refused here, before anything is built from it."""
    lines: dict[Keys, int] = {}
    size = 0
    for keys, node in _expanded(root, (), depth=0):
        lines.setdefault(keys, first_line + node.start_mark.line)
        size += 1 + len(node.value)
        if size > 2 * MAX_CHARACTERS:
            raise Problem("The front matter's aliases expand to too much.", first_line)
    return lines


def _expanded(node: Node, keys: Keys, depth: int) -> Iterator[tuple[Keys, Node]]:
    if depth > MAX_DEPTH:
        raise RecursionError
    yield keys, node
    if isinstance(node, MappingNode):
        for key, value in node.value:
            inner = (*keys, key.value if isinstance(key.value, str) else "")
            yield from _expanded(key, inner, depth + 1)
            yield from _expanded(value, inner, depth + 1)
    elif isinstance(node, SequenceNode):
        for index, item in enumerate(node.value):
            yield from _expanded(item, (*keys, str(index)), depth + 1)
