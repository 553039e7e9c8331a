"""From tests/ID.yaml to cases, or to every problem in them, before anything is billed."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec

from apps.packages.chat_form import read_conversation
from apps.packages.content import Package, Parameter, Prompt
from apps.packages.media import with_checked_media
from apps.packages.messages import Conversation
from apps.packages.problems import Problem
from apps.packages.reading import MAX_PROBLEMS_SHOWN
from apps.packages.rendering import render
from apps.packages.rules import prompt_id_from
from apps.packages.schemas import fault
from apps.packages.turns import read_turn
from apps.packages.yaml_text import Keys
from apps.releases.testing.assertions import (
    RUBRIC,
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

_PLACEHOLDER = re.compile(r"\{\{\s*([A-Za-z_][^{}]{0,200}?)\s*\}\}")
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


class _Grader(Document):
    id: str


class _Options(Document):
    provider: str | _Grader | None = None


class _WrittenAssertion(Document):
    type: str
    value: Any = None
    threshold: int | float | None = None
    provider: str | _Grader | None = None
    # These only shape the scores in promptfoo's viewer. There, a weight of 0 always passes.
    metric: str | None = None
    weight: Annotated[float, msgspec.Meta(gt=0)] = 1


class _WrittenCase(Document):
    description: str | int | float | None = None
    vars: dict[str, Any] | None = None
    assertions: list[Any] | None = msgspec.field(default=None, name="assert")
    messages: list[Any] | None = None
    tools: list[Any] | None = None
    options: _Options | None = None
    metadata: Any = None


class _WrittenFile(Document):
    tests: list[Any] | str | None = None
    default_test: Any = None
    description: str | None = None
    # Here the file's name says which prompt runs, and the prompt says on which model.
    prompts: Any = None
    providers: Any = None


def read_suite(folder: Path, package: Package) -> Suite:
    files, cases, problems, others = SuiteFiles(folder), [], [], []
    for found in sorted((folder / "tests").glob("[!.]*.y*ml")):
        path = f"tests/{found.name}"
        if prompt := package.prompt(prompt_id_from(found.name)):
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
            if isinstance(written.tests, str):
                raise Problem("`tests` cannot name a file. List the cases here.")
            if not 0 < len(written.tests or []) <= MAX_CASES_IN_A_FILE:
                raise Problem(f"The file must list 1 to {MAX_CASES_IN_A_FILE} cases under `tests`.")
            default = _shaped(written.default_test, _WrittenCase, "defaultTest")
            for index, each in enumerate(written.tests or []):
                with self._noting_problems(keys := (*under, str(index))):
                    own = _shaped(each, _WrittenCase, "The case")
                    for variant in self._variants(index + 1, own):
                        if len(cases) == MAX_CASES_IN_A_FILE:
                            raise Problem(f"Its lists make over {MAX_CASES_IN_A_FILE} cases.")
                        cases.append(self._case({("defaultTest",): default, keys: variant}))
        return cases

    def _variants(self, number: int, case: _WrittenCase) -> Iterator[_WrittenCase]:
        """As in promptfoo, a list of texts for a text parameter makes a case of each."""
        lists = {
            name: value
            for name, value in (case.vars or {}).items()
            if name in self._parameters and self._prompt.type_of(self._parameters[name]) == "string"
            if value and isinstance(value, list) and all(isinstance(each, str) for each in value)
        }
        name = " ".join(str(case.description or "").split()) or f"case {number}"
        for count, chosen in enumerate(product(*lists.values()), 1):
            variables = (case.vars or {}) | dict(zip(lists, chosen, strict=True))
            described = f"{name} ({count})" if lists else name
            yield msgspec.structs.replace(case, vars=variables, description=described)

    def _case(self, parts: dict[Keys, _WrittenCase]) -> Case:
        """`parts` are the default and then the case's own, by where they are written."""
        variables = {
            name: self._variable(name, value, (*keys, "vars", name))
            for keys, part in parts.items()
            for name, value in (part.vars or {}).items()
        }
        (_, default), (own_keys, own) = parts.items()
        grader = (own.options or default.options or _Options()).provider
        assertions, quoted = [], set[str]()
        for keys, part in parts.items():
            for index, each in enumerate(part.assertions or []):
                with self._noting_problems(at := (*keys, "assert", str(index))):
                    assertions.append(self._assertion(each, at, variables, quoted, grader))
        # A variable may serve the assertions alone.
        values = {
            name: value
            for name, value in variables.items()
            if name in self._parameters or name not in quoted
        }
        conversation = read_conversation(
            own.messages or default.messages, own.tools or default.tools
        )
        turn = read_turn(self._prompt.parameters, values, conversation.messages)
        with_checked_media(render(self._package, self._prompt, turn, max_bytes=MAX_BODY_BYTES))
        place = f"{self._path}:{self._line(own_keys)}"
        return Case(self._prompt.id, str(own.description), place, values, conversation, assertions)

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
        self,
        written: Any,
        keys: Keys,
        variables: dict[str, Any],
        quoted: set[str],
        usual_grader: str | _Grader | None,
    ) -> Assertion:
        """Adds to `quoted` the names of the variables that it uses."""

        def variable(placeholder: re.Match[str]) -> Any:
            # Left as text, it would let a `not-` assertion always pass.
            if (name := placeholder[1]) not in variables:
                raise Problem(
                    f"{placeholder[0]} names no variable of the case, and there are no filters. "
                    "To look for the braces themselves, use a regex with [{]{2}."
                )
            quoted.add(name)
            return variables[name]

        def fill(placeholder: re.Match[str]) -> str:
            value = variable(placeholder)
            return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

        def resolve(value: Any, keys: Keys, *, is_structured: bool) -> Any:
            if _names_a_file(value):
                if _CODE.search(value):
                    raise Problem(f"{value} is code, and no code from a package is run.")
                value = self._files.value(self._files.locate(value), is_structured=is_structured)
            else:
                value = self._as_written(value, keys)
            if not isinstance(value, str):
                return value
            if is_structured and (whole := _PLACEHOLDER.fullmatch(value)):
                return variable(whole)
            return _PLACEHOLDER.sub(fill, value)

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
        grader = given.provider or (usual_grader if kind == RUBRIC else None)
        name = grader.id if isinstance(grader, _Grader) else grader
        return make_assertion(given.type, value, given.threshold, name)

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
