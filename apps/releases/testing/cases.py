"""From tests/ID.yaml to cases, or to every problem in them, before anything is billed."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from apps.packages.chat_form import read_conversation
from apps.packages.content import Package, Parameter, Prompt
from apps.packages.media import with_checked_media
from apps.packages.messages import Conversation
from apps.packages.problems import Problem
from apps.packages.reading import MAX_PROBLEMS_SHOWN
from apps.packages.rendering import render
from apps.packages.rules import hyphenated
from apps.packages.schemas import fault
from apps.packages.turns import read_turn
from apps.packages.yaml_text import Keys
from apps.releases.testing.assertions import (
    TAKE_JSON,
    TAKE_LISTS,
    Assertion,
    kind_of,
    make_assertion,
)
from apps.releases.testing.files import FILE_SCHEME, SuiteFiles
from qinglong.core.documents import MAX_BODY_BYTES, Document, convert
from qinglong.core.hints import suggest
from qinglong.core.refusals import Refusal, invalid

MAX_CASES_IN_A_FILE = 1000

_PLACEHOLDER = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")
# promptfoo would run these. Compared as text, they would let a `not-` assertion always pass.
_CODE = re.compile(r"\.(py|[cm]?[jt]s|rb)(:\w+)?$")

Shape = TypeVar("Shape")


class Case(NamedTuple):
    prompt_id: str
    name: str
    # Such as tests/summarize.yaml:4.
    place: str
    values: dict[str, Any]
    conversation: Conversation
    assertions: list[Assertion]


class Suite(NamedTuple):
    cases: list[Case]
    # About YAML files in tests/ that nothing uses, as when a name is mistyped.
    strays: list[str]


class _WrittenAssertion(Document):
    type: str
    value: Any = None
    threshold: int | float | None = None
    provider: str | None = None
    # Only groups the results in promptfoo's viewer.
    metric: str | None = None


class _WrittenCase(Document):
    description: str | int | float | None = None
    vars: dict[str, Any] | None = None
    assertions: list[Any] | None = msgspec.field(default=None, name="assert")
    messages: list[Any] | None = None
    tools: list[Any] | None = None
    metadata: Any = None


class _WrittenFile(Document):
    tests: list[Any] | None = None
    default_test: Any = None
    description: str | None = None


def read_suite(folder: Path, package: Package) -> Suite:
    files, cases, problems, others = SuiteFiles(folder), [], [], []
    for found in sorted((folder / "tests").glob("[!.]*.y*ml")):
        path = f"tests/{found.name}"
        if prompt := package.prompt(found.stem) or package.prompt(hyphenated(found.stem)):
            reader = _FileReader(files, path, package, prompt)
            cases += reader.read()
            problems += reader.problems
        else:
            others.append(path)
    if problems := list(dict.fromkeys(problems))[:MAX_PROBLEMS_SHOWN]:
        hint = suggest("package check", folder, lead="Mend that, then run:")
        raise invalid("\n".join(problems), hint=hint)
    unused = (path for path in others if not files.was_read(path))
    return Suite(cases, [f"{path} is named after no prompt of the package." for path in unused])


class _FileReader:
    def __init__(self, files: SuiteFiles, path: str, package: Package, prompt: Prompt) -> None:
        self.problems: list[str] = []
        self._files, self._path, self._package, self._prompt = files, path, package, prompt
        self._parameters = {each.name: each for each in prompt.parameters}
        self._lines: dict[Keys, int] = {}
        self._spellings: dict[Keys, str] = {}

    def read(self) -> list[Case]:
        cases: list[Case] = []
        with self._noting_problems(()):
            document, self._lines, self._spellings = self._files.yaml(self._path)
            if isinstance(document, list):
                written, under = _WrittenFile(document), Keys()
            else:
                written, under = _shaped(document, _WrittenFile, "The file"), ("tests",)
            if not 0 < len(written.tests or []) <= MAX_CASES_IN_A_FILE:
                raise Problem(f"The file must list 1 to {MAX_CASES_IN_A_FILE} cases under `tests`.")
            default = _shaped(written.default_test, _WrittenCase, "defaultTest")
            for index, each in enumerate(written.tests or []):
                with self._noting_problems(keys := (*under, str(index))):
                    own = _shaped(each, _WrittenCase, "The case")
                    cases.append(self._case(index + 1, {("defaultTest",): default, keys: own}))
        return cases

    def _case(self, number: int, parts: dict[Keys, _WrittenCase]) -> Case:
        """`parts` are the default and then the case's own, by where they are written."""
        variables = {
            name: self._variable(name, value, (*keys, "vars", name))
            for keys, part in parts.items()
            for name, value in (part.vars or {}).items()
        }
        assertions, quoted = [], set[str]()
        for keys, part in parts.items():
            for index, each in enumerate(part.assertions or []):
                with self._noting_problems(at := (*keys, "assert", str(index))):
                    assertions.append(self._assertion(each, at, variables, quoted))
        # A variable may serve the assertions alone.
        values = {
            name: value
            for name, value in variables.items()
            if name in self._parameters or name not in quoted
        }
        (_, default), (keys, own) = parts.items()
        conversation = read_conversation(
            own.messages or default.messages, own.tools or default.tools
        )
        turn = read_turn(self._prompt.parameters, values, conversation.messages)
        with_checked_media(render(self._package, self._prompt, turn, max_bytes=MAX_BODY_BYTES))
        name = " ".join(str(own.description or "").split()) or f"case {number}"
        place = f"{self._path}:{self._line(keys)}"
        return Case(self._prompt.id, name, place, values, conversation, assertions)

    def _variable(self, name: str, value: Any, keys: Keys) -> Any:
        parameter = self._parameters.get(name)
        if _names_a_file(value):
            path = self._files.locate(value)
            if parameter and parameter.is_media:
                return self._files.medium(path)
            return self._files.value(path, is_structured=bool(parameter and parameter.is_json))
        if parameter is None or self._refuses(parameter, value):
            return self._as_written(value, keys)
        return value

    def _refuses(self, parameter: Parameter, value: Any) -> bool:
        if not (dotprompt := self._prompt.dotprompt):
            return True
        rules = json.loads(dotprompt.input_schema)["properties"][parameter.name]
        return not isinstance(value, str) and fault(rules, value) is not None

    def _assertion(
        self, written: Any, keys: Keys, variables: dict[str, Any], quoted: set[str]
    ) -> Assertion:
        """Adds to `quoted` the names of the variables that it uses."""

        def fill(placeholder: re.Match[str]) -> str:
            if (name := placeholder[1]) not in variables:
                return placeholder[0]
            quoted.add(name)
            value = variables[name]
            return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

        def resolve(value: Any, keys: Keys, *, is_structured: bool) -> Any:
            if _names_a_file(value):
                if _CODE.search(value):
                    raise Problem(f"{value} is code, and no code from a package is run.")
                return self._files.value(self._files.locate(value), is_structured=is_structured)
            value = self._as_written(value, keys)
            return _PLACEHOLDER.sub(fill, value) if isinstance(value, str) else value

        if isinstance(written, dict) and isinstance(written.get("type"), str):
            kind_of(written["type"])  # First, since its other keys would be blamed.
        given, at = _shaped(written, _WrittenAssertion, "The assertion"), (*keys, "value")
        kind = kind_of(given.type)
        if isinstance(given.value, list) and kind in TAKE_LISTS:
            value = [
                resolve(each, (*at, str(index)), is_structured=False)
                for index, each in enumerate(given.value)
            ]
        else:
            value = resolve(given.value, at, is_structured=kind in (*TAKE_JSON, *TAKE_LISTS))
        return make_assertion(given.type, value, given.threshold, given.provider)

    def _as_written(self, value: Any, keys: Keys) -> Any:
        """Where text is wanted, 007 and 1.10 are those characters, though YAML sees numbers."""
        if isinstance(value, int | float):
            return self._spellings.get(keys) or json.dumps(value)
        return value

    def _line(self, keys: Keys) -> int:
        return self._lines.get(keys) or (self._line(keys[:-1]) if keys else 1)

    @contextmanager
    def _noting_problems(self, keys: Keys) -> Iterator[None]:
        try:
            yield
        except (Problem, Refusal) as error:
            line = getattr(error, "line", None) or self._line(keys)
            self.problems.append(Problem(error.message, line).describe(self._path))


def _shaped(value: Any, shape: type[Shape], what: str) -> Shape:
    return convert({} if value is None else value, shape, what)


def _names_a_file(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(FILE_SCHEME)
