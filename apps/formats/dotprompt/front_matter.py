"""The YAML that opens a .prompt file, and the keys that it may have."""

import copy
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from apps.chat.openai_shapes import MAX_TOOLS
from apps.formats.content import MAX_DIMENSIONS, MAX_FALLBACKS
from apps.formats.rules import MAX_PROMPTS, Problem, line_at
from apps.formats.yaml_text import Keys, read_yaml
from qinglong.core.documents import Document

MAX_CHARACTERS = 64 * 1024
# Parsed, it takes many times its length, so a long one is not kept in memory.
_MAX_CACHED_CHARACTERS = 4096

# Blank lines and comments, such as a licence, may come first.
_OPENING = re.compile(r"(?P<preamble>(?:#.*+\n|[^\S\n]*+\n)*+)[^\S\n]*+---[^\S\n]*+(?:#.*+)?\n")
_CLOSING = re.compile(r"^---[^\S\n]*+$", re.MULTILINE)
_FALSE_SPACE = re.compile(r"^(?: *|[^:\n]*:)[\xa0\u3000]", re.MULTILINE)


class Parts(msgspec.Struct, frozen=True):
    """Where a file's front matter and body lie."""

    header: tuple[int, int]
    body: tuple[int, int]


class FrontMatter(msgspec.Struct, frozen=True):
    fields: dict[str, Any]
    lines: Mapping[Keys, int]

    def line(self, *keys: str) -> int:
        """Of that key, or else of the nearest one above it."""
        return self.lines.get(keys) or (self.line(*keys[:-1]) if keys else 1)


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


def fields_in(text: str) -> dict[str, Any]:
    """Those of a whole file."""
    start, end = split(text).header
    return read_front_matter(text[start:end], line_at(text, start)).fields


def read_front_matter(header: str, first_line: int) -> FrontMatter:
    """Reading YAML is slow, and a diff, a publish and the editor each meet the same many times."""
    if len(header) > _MAX_CACHED_CHARACTERS:
        return _parse(header, first_line)
    cached = _parse_cached(header, first_line)
    return FrontMatter(copy.deepcopy(cached.fields), cached.lines)


def _parse(header: str, first_line: int) -> FrontMatter:
    fields, lines, _ = read_yaml(
        header, "The front matter", max_characters=MAX_CHARACTERS, first_line=first_line
    )
    if lines and not isinstance(fields, dict):
        raise Problem("The front matter must be keys and values.", first_line)
    return FrontMatter(fields or {}, lines)


_parse_cached = lru_cache(maxsize=2 * MAX_PROMPTS)(_parse)


def false_spaces(text: str, header: str) -> Iterator[Problem]:
    """Text pasted from a web page can look right, and fail with an error that blames all else."""
    if found := _FALSE_SPACE.search(header):
        message = "This line has a no-break or full-width space where YAML needs a plain one."
        yield Problem(message, line_at(text, text.index(header) + found.start()))


class WrittenTool(Document):
    name: str
    description: str | None = None
    input_schema: Any = None
    # We never run a tool, so this is only a note.
    output_schema: Any = None


TYPES: dict[str, Any] = {
    "name": str,
    "description": str,
    "model": str,
    "fallback": str | Annotated[list[str], Meta(max_length=MAX_FALLBACKS)],
    "locked": bool,
    "cache": bool,
    "tools": Annotated[list[str], Meta(max_length=MAX_TOOLS)],
    "toolDefs": Annotated[list[WrittenTool], Meta(max_length=MAX_TOOLS)],
    "toolChoice": Literal["auto", "none", "required"],
    "callerSystem": bool,
    "config.temperature": Annotated[float, Meta(ge=0, le=2)],
    "config.maxOutputTokens": Annotated[int, Meta(ge=1, le=10**6)],
    "config.topP": Annotated[float, Meta(ge=0, le=1)],
    # Chat Completions takes no more.
    "config.stopSequences": Annotated[list[Annotated[str, Meta(min_length=1)]], Meta(max_length=4)],
    "config.seed": Annotated[int, Meta(ge=0, le=2**53 - 1)],
    "config.reasoningEffort": Annotated[str, Meta(pattern=r"\A[a-z]{1,16}\Z")],
    "config.frequencyPenalty": Annotated[float, Meta(ge=-2, le=2)],
    "config.presencePenalty": Annotated[float, Meta(ge=-2, le=2)],
    "config.verbosity": Literal["low", "medium", "high"],
    "config.dimensions": Annotated[int, Meta(ge=1, le=MAX_DIMENSIONS)],
    "input.schema": Any,
    "input.default": dict[str, Any],
    "output.format": Literal["json", "text", "embedding"],
    "output.schema": Any,
    # Notes for people and other tools, as are keys with a dot in them.
    "version": Any,
    "metadata": Any,
}
SECTIONS = {"config", "input", "output"}

# Real settings of other tools, which only look like ours.
_NO_EFFECT = {"topk", "version"}
_OTHER_NAMES = {
    "maxtokens": "config.maxOutputTokens",
    "maxcompletiontokens": "config.maxOutputTokens",
    "stop": "config.stopSequences",
}
_SETTINGS = [name for name in TYPES if name.startswith("config.")]


def setting_meant_by(name: str) -> str | None:
    """For a setting that is written above `config`, or as a provider's API spells it."""
    if name.rpartition(".")[0] not in ("", "config"):
        return None
    return (_OTHER_NAMES | {_spelling(each): each for each in _SETTINGS}).get(_spelling(name))


def objection_to(name: str) -> str | None:
    """Why an unknown key cannot just be ignored, if it cannot."""
    if _spelling(name) in _NO_EFFECT:
        return None
    section = name.rpartition(".")[0]
    # Both sections have a schema, so a key's own section comes last, and wins.
    known = sorted([*TYPES, *SECTIONS], key=lambda each: each.rpartition(".")[0] == section)
    by_spelling = _OTHER_NAMES | {_spelling(each): each for each in known}
    near = get_close_matches(_spelling(name), by_spelling, n=1, cutoff=0.78)
    if not near or (section and "." not in by_spelling[near[0]]):
        return None
    return f"{name} is not supported. Did you mean {by_spelling[near[0]]}?"


def _spelling(name: str) -> str:
    return re.sub(r"[_ -]", "", name.rpartition(".")[2][:64]).lower()
