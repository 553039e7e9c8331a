"""From the files in tests/ to cases, or to every problem in them, before anything is billed."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import UNSET, UnsetType

from apps.chat.media import with_checked_media
from apps.chat.messages import Conversation
from apps.chat.openai_shapes import read_conversation
from apps.chat.schemas import fault
from apps.cli.testing.assertions import (
    RUBRIC,
    TAKE_JSON,
    TAKE_LISTS,
    Assertion,
    kind_of,
    make_assertion,
)
from apps.cli.testing.files import FILE_SCHEME, YAML_SUFFIXES, SuiteFiles
from apps.cli.testing.sheets import SHEET_SUFFIXES, Sheet
from apps.cli.testing.variables import SuiteSize, TooLarge, Variables
from apps.formats.content import Package, Parameter, Prompt
from apps.formats.dotprompt.renderer import scalar_text
from apps.formats.reading import InvalidPackage
from apps.formats.rendering import render
from apps.formats.rules import Problem, Remark, prompt_id_from
from apps.formats.turns import read_turn
from apps.formats.yaml_text import Keys
from qinglong.core.documents import MAX_BODY_BYTES, Document, convert, faults_by_key, read_json
from qinglong.core.refusals import Reason, Refusal, invalid, suggest

MAX_CASES_IN_A_FILE = 1000

_CASE_SUFFIXES = (*YAML_SUFFIXES, ".json", *SHEET_SUFFIXES)
# Of files in which somebody may have written cases.
_UNREAD_SUFFIXES = (".jsonl", ".xlsx", ".xls", ".ods")
_DATA_SUFFIXES = (*_CASE_SUFFIXES, *_UNREAD_SUFFIXES, ".txt")
# What an assertion takes in memory, beside its value.
_ASSERTION_CHARACTERS = 200
_NODE_PACKAGE = re.compile(r"package:[@\w./-]+:[\w.]+")

Shape = TypeVar("Shape", bound=Document)


class Case(NamedTuple):
    prompt_id: str
    name: str
    # Such as tests/summarize.yaml:4.
    place: str
    values: dict[str, Any]
    conversation: Conversation
    assertions: list[Assertion]
    # The score that passes. With None, every assertion must hold.
    threshold: float | None


class Suite(NamedTuple):
    cases: list[Case]
    # About files of cases in tests/ that would not run, as when a name is mistyped.
    strays: list[str]


class _Placed(NamedTuple):
    value: Any
    # Where it is written.
    keys: Keys


class _Grader(Document):
    id: str


class _Options(Document):
    provider: str | _Grader | None = None
    disable_var_expansion: bool | None = None


class _WrittenAssertion(Document):
    type: str
    value: Any = None
    threshold: int | float | None = None
    provider: str | _Grader | None = None
    weight: Annotated[float, msgspec.Meta(ge=0, le=10**6)] = 1
    # It only names a score in promptfoo's viewer.
    metric: str | None = None


class _WrittenCase(Document):
    description: str | int | float | None = None
    vars: dict[str, Any] | None = None
    assertions: list[Any] | UnsetType | None = msgspec.field(default=UNSET, name="assert")
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    messages: list[Any] | None = None
    tools: list[Any] | None = None
    options: _Options | None = None
    metadata: Any = None


# The default and then the case's own, by where they are written. The keys of a row in a sheet
# are the sheet's path and the row's line.
_Parts = dict[Keys, _WrittenCase]


class _WrittenFile(Document):
    tests: list[Any] | str | None = None
    default_test: Any = None
    description: str | None = None
    prompts: Any = None
    providers: Any = None


def read_suite(folder: Path, package: Package) -> Suite:
    files, size = SuiteFiles(folder), SuiteSize()
    paths, readers = files.paths(), {}
    hint = suggest("package check", folder, lead="Mend that, then run:")
    # Sheets come last: one that another file names holds that file's cases, or data.
    for path in sorted(paths, key=_is_sheet):
        prompt = package.prompt(prompt_id_from(path))
        is_taken = _is_sheet(path) and path in files.named
        if prompt and path.lower().endswith(_CASE_SUFFIXES) and not is_taken:
            readers[path] = _FileReader(files, size, path, package, prompt)
            try:
                readers[path].read()
            except TooLarge as error:
                raise invalid(f"{path}: {error}", hint=hint) from None
    problems = [
        problem
        for path, reader in readers.items()
        # A file that a value names may be data, though it is named after a prompt.
        if path not in files.named or files.looks_like_cases(path)
        for problem in sorted(reader.problems, key=lambda each: (each.file, each.line or 0))
    ]
    if problems:
        raise InvalidPackage(problems, hint)
    cases = [case for reader in readers.values() for case in reader.cases]
    unused = (path for path in paths if path not in readers and path not in files.named)
    return Suite(cases, [why for path in unused if (why := _why_not_run(files, package, path))])


def _why_not_run(files: SuiteFiles, package: Package, path: str) -> str | None:
    """None unless the file seems to hold cases."""
    file = PurePosixPath(path)
    suffix = file.suffix.lower()
    if suffix in _UNREAD_SUFFIXES and package.prompt(prompt_id_from(path)):
        return f"{path} is not read: save its cases as CSV, YAML or JSON."
    is_meant = suffix in YAML_SUFFIXES and file.parent.name == "tests"
    if is_meant or (suffix in _DATA_SUFFIXES and files.looks_like_cases(path)):
        return f"{path} is named after no prompt of the package."
    return None


class _FileReader:
    def __init__(
        self, files: SuiteFiles, size: SuiteSize, path: str, package: Package, prompt: Prompt
    ) -> None:
        self.cases: list[Case] = []
        self.problems: list[Remark] = []
        self._files, self._size, self._path = files, size, path
        self._package, self._prompt = package, prompt
        self._parameters = {each.name: each for each in prompt.parameters}
        self._lines: dict[Keys, int] = {}
        self._spellings: dict[Keys, str] = {}
        self._sheets: dict[str, Sheet] = {}
        # The variables that any case has quoted.
        self._quoted: set[str] = set()

    def read(self) -> None:
        if _is_sheet(self._path):
            self._read_sheet(self._path, _WrittenCase())
            return
        with self._noting_problems(()):
            document, self._lines, self._spellings = self._files.yaml(self._path)
            if isinstance(document, list):
                written, under = _WrittenFile(document), Keys()
            else:
                written, under = self._shaped(document, _WrittenFile, "The file", ()), ("tests",)
            self._check_file(written)
            default = self._shaped(
                written.default_test, _WrittenCase, "defaultTest", ("defaultTest",)
            )
            listed = [written.tests] if isinstance(written.tests, str) else written.tests or []
            if not 0 < len(listed) <= MAX_CASES_IN_A_FILE:
                raise Problem(f"The file must list 1 to {MAX_CASES_IN_A_FILE} cases under `tests`.")
            for index, each in enumerate(listed):
                with self._noting_problems(keys := (*under, str(index))):
                    if not isinstance(each, str):
                        self._read_case(each, keys, default, f"case {index + 1}")
                    elif _is_sheet(each):
                        self._read_sheet(self._files.locate(each), default)
                    else:
                        raise Problem("`tests` can name only a CSV file. List the cases here.")
        if self.problems and self._lines:
            self.problems += [
                each.placed(self._path) for each in self._files.false_spaces(self._path)
            ]

    def _check_file(self, written: _WrittenFile) -> None:
        if written.providers:
            self._note(
                "`providers` is not supported: cases run on the model that callers get. "
                "Take it out. To try others, give `ql3 package test` a --model for each.",
                ("providers",),
            )
        prompts = written.prompts if isinstance(written.prompts, list) else [written.prompts]
        if any(each and prompt_id_from(str(each)) != self._prompt.id for each in prompts):
            self._note(
                f"`prompts` is not supported: this file's cases run {self._prompt.id}, "
                "which it is named after. Take it out.",
                ("prompts",),
            )

    def _read_sheet(self, path: str, default: _WrittenCase) -> None:
        if path in self._sheets:
            raise Problem(f"{path} is named twice.")
        try:
            sheet = self._sheets[path] = self._files.sheet(path, max_rows=MAX_CASES_IN_A_FILE)
        except Problem as problem:
            self.problems.append(problem.placed(path))
            return
        header, given = (
            (path, str(sheet.header_line)),
            {*sheet.variable_names, *(default.vars or ())},
        )
        missing = [n for n, each in self._parameters.items() if each.required and n not in given]
        if missing and not default.messages:
            # Said once, and not for each row.
            message = f"The first row must name the columns, and lacks {', '.join(missing)}."
            self._note(message, header)
            return
        self.problems += [problem.placed(path) for problem in sheet.problems]
        for number, (line, case) in enumerate(sheet.rows, 1):
            with self._noting_problems(keys := (path, str(line))):
                values = self._values_of_cells(case["vars"])
                self._read_case(case | {"vars": values}, keys, default, f"case {number}")
        for name in sheet.variable_names:
            if name not in self._parameters and name not in self._quoted:
                self._note(
                    f"The column {name[:80]} is no parameter of {self._prompt.id}, and no case "
                    "quotes it. Name it __expected for assertions, or __metadata:NAME for notes.",
                    header,
                )

    def _values_of_cells(self, cells: dict[str, str]) -> dict[str, Any]:
        """An optional parameter's empty cell is no value. What takes no text is written as JSON."""
        values: dict[str, Any] = dict(cells)
        for name, parameter in self._parameters.items():
            if name not in cells:
                continue
            if not (parameter.required or cells[name]):
                del values[name]
            elif self._prompt.type_of(parameter) != "string":
                # A spreadsheet saves true as TRUE.
                text = cells[name].lower() if cells[name] in ("TRUE", "FALSE") else cells[name]
                with suppress(Refusal):  # As text, it is a file's name, or is refused by its type.
                    values[name] = read_json(text, "The cell")
        return values

    def _read_case(self, written: Any, keys: Keys, default: _WrittenCase, usual_name: str) -> None:
        own = self._shaped(written, _WrittenCase, "The case", keys)
        parts = {("defaultTest",): default, keys: own}
        name = " ".join(str(own.description or "").split()) or usual_name
        for suffix, variables in self._variants(parts):
            if len(self.cases) == MAX_CASES_IN_A_FILE:
                raise Problem(f"With this, the file makes over {MAX_CASES_IN_A_FILE} cases.")
            self.cases.append(self._case(name + suffix, parts, variables))

    def _variants(self, parts: _Parts) -> Iterator[tuple[str, dict[str, _Placed]]]:
        """As in promptfoo, a list of texts makes a case of each. Gives what its name ends with."""
        choices: dict[str, list[_Placed]] = {}
        expands = not _option(parts, "disable_var_expansion")
        for keys, part in parts.items():
            for name, value in (part.vars or {}).items():
                at, parameter = (*keys, "vars", name), self._parameters.get(name)
                is_text = parameter is None or self._prompt.type_of(parameter) == "string"
                is_list = isinstance(value, list) and value and isinstance(value[0], str)
                choices[name] = [_Placed(value, at)]
                if expands and is_text and is_list:
                    choices[name] = [_Placed(each, (*at, str(n))) for n, each in enumerate(value)]
        is_many = any(len(each) > 1 for each in choices.values())
        for count, chosen in enumerate(product(*choices.values()), 1):
            yield f" ({count})" if is_many else "", dict(zip(choices, chosen, strict=True))

    def _case(self, name: str, parts: _Parts, given: dict[str, _Placed]) -> Case:
        readers: dict[str, Callable[[Variables], Any]] = {
            name: partial(self._variable, name, *placed) for name, placed in given.items()
        }
        variables = Variables(readers, self._size)
        (_, default), (own_keys, own) = parts.items()
        values: dict[str, Any] = {}
        for each, placed in given.items():
            with self._noting_problems(placed.keys):
                values[each] = self._checked(each, variables.value_of(each))
        is_whole = len(values) == len(given)
        assertions = self._assertions(parts, variables)
        self._quoted |= variables.quoted
        # A variable may serve only the assertions, or other variables. A sheet's column may serve
        # only some rows, so it is judged once all are read.
        for each, placed in given.items():
            is_used = each in self._parameters or each in variables.quoted
            if not (is_used or placed.keys[0] in self._sheets):
                self._note(f"Prompt {self._prompt.id} has no parameter {each[:80]}.", placed.keys)
        values = {each: values.get(each) for each in given if each in self._parameters}
        conversation = read_conversation(
            own.messages or default.messages, own.tools or default.tools
        )
        try:
            turn = read_turn(self._prompt.parameters, values, conversation.messages)
            with_checked_media(render(self._package, self._prompt, turn, max_bytes=MAX_BODY_BYTES))
        except Refusal as refusal:
            # Any other would only repeat what was noted of a value.
            if is_whole or refusal.reason is Reason.MISSING_PARAMETER:
                raise
        threshold = default.threshold if own.threshold is None else own.threshold
        if threshold and assertions and not any(each.weight for each in assertions):
            raise Problem("Every weight is 0, so the case cannot reach its threshold.")
        place = "{}:{}".format(*self._place(own_keys))
        return Case(self._prompt.id, name, place, values, conversation, assertions, threshold)

    def _checked(self, name: str, value: Any) -> Any:
        if (parameter := self._parameters.get(name)) and (cause := self._fault(parameter, value)):
            raise Problem(f"Parameter {name} {cause}.")
        return value

    def _variable(self, name: str, value: Any, keys: Keys, variables: Variables) -> Any:
        parameter = self._parameters.get(name)
        if _names_a_file(value):
            path = self._files.locate(value)
            if parameter and parameter.is_media:
                return self._files.medium(path)
            value = self._files.value(path, is_structured=bool(parameter and parameter.is_json))
            return variables.filled_file(value) if isinstance(value, str) else value
        if isinstance(value, str):
            if _NODE_PACKAGE.fullmatch(value):
                raise Problem(f"{value} is code, and no code from a package is run.")
            return variables.filled(value.removesuffix("\n"))  # As promptfoo drops it.
        if parameter is None or self._fault(parameter, value):
            value = self._as_written(value, keys)
        elif not (parameter.is_json and isinstance(value, dict | list)):
            spelled = self._without_loss(value, keys)
            value = value if self._fault(parameter, spelled) else spelled
        return variables.filled(value)

    def _fault(self, parameter: Parameter, value: Any) -> str | None:
        if not self._prompt.dotprompt:
            return None if isinstance(value, str) else "must be a string"
        return fault(self._prompt.rules_of(parameter), value)

    def _assertions(self, parts: _Parts, variables: Variables) -> list[Assertion]:
        """With no `assert` at all, a case asks only for an answer."""
        assertions, grader = [], _option(parts, "provider")
        has_any = any(part.assertions for part in parts.values())
        for keys, part in parts.items():
            if part.assertions is None or (part.assertions == [] and not has_any):
                message = "`assert` is empty. List assertions under it, or take it out."
                if keys[0] in self._sheets:
                    message = "The row expects nothing. Give it an assertion, or take it out."
                self._note(message, (*keys, "assert"))
            for index, each in enumerate(part.assertions or []):
                self._size.add(_ASSERTION_CHARACTERS)
                with self._noting_problems(at := (*keys, "assert", str(index))):
                    assertions.append(self._assertion(each, at, variables, grader))
        return assertions

    def _assertion(
        self, written: Any, keys: Keys, variables: Variables, usual_grader: str | _Grader | None
    ) -> Assertion:
        def resolve(value: Any, keys: Keys, *, is_structured: bool) -> Any:
            if _names_a_file(value):
                value = self._files.value(self._files.locate(value), is_structured=is_structured)
            else:
                value = self._as_written(value, keys)
            value = variables.filled(value, may_be_whole=is_structured)
            self._size.add(len(value if isinstance(value, str) else json.dumps(value)))
            return value

        if isinstance(written, dict) and isinstance(written.get("type"), str):
            kind_of(written["type"])  # First, since its other keys would be blamed.
        given = self._shaped(written, _WrittenAssertion, "The assertion", keys)
        at = (*keys, "value")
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
        return make_assertion(given.type, value, given.threshold, given.weight, name)

    def _as_written(self, value: Any, keys: Keys) -> Any:
        """Where text is wanted, 007 and 1.10 are those characters, though YAML sees numbers."""
        if isinstance(value, int | float):
            return self._spellings.get(keys) or json.dumps(value)
        return value

    def _without_loss(self, value: Any, keys: Keys) -> Any:
        """Where a number will do too, it stays one unless it would be printed otherwise."""
        if isinstance(value, dict):
            return {key: self._without_loss(each, (*keys, key)) for key, each in value.items()}
        if isinstance(value, list):
            return [self._without_loss(each, (*keys, str(n))) for n, each in enumerate(value)]
        if type(value) in (int, float) and self._as_written(value, keys) != scalar_text(value):
            return self._as_written(value, keys)
        return value

    def _shaped(self, value: Any, shape: type[Shape], what: str, keys: Keys) -> Shape:
        """Without the keys that are not valid, each of which is noted."""
        with suppress(Refusal):  # Trying each key alone is slow, and few cases need it.
            return convert(value, shape, what)
        if faults := faults_by_key(value, shape, what):
            for key, message in faults.items():
                self._note(message, (*keys, key))
            value = {key: each for key, each in value.items() if key not in faults}
        return convert({} if value is None else value, shape, what)

    def _place(self, keys: Keys) -> tuple[str, int]:
        if keys and keys[0] in self._sheets:
            return keys[0], int(keys[1])
        if keys in self._lines or not keys:
            return self._path, self._lines.get(keys, 1)
        return self._place(keys[:-1])

    def _note(self, message: str, keys: Keys, line: int | None = None) -> None:
        path, own_line = self._place(keys)
        self.problems.append(Problem(message, line or own_line).placed(path))

    @contextmanager
    def _noting_problems(self, keys: Keys) -> Iterator[None]:
        try:
            yield
        except (Problem, Refusal) as error:
            self._note(error.message, keys, getattr(error, "line", None))


def _option(parts: _Parts, name: str) -> Any:
    """The case's own, or else the default."""
    given = (getattr(part.options, name, None) for part in reversed(parts.values()))
    return next((each for each in given if each is not None), None)


def _is_sheet(path: str) -> bool:
    return path.lower().endswith(SHEET_SUFFIXES)


def _names_a_file(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(FILE_SCHEME)
