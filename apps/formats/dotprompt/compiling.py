"""From a package's .prompt files to prompts, with every problem in them."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

import msgspec

from apps.chat import schemas
from apps.chat.schemas import BadSchema, Schema
from apps.formats import rules
from apps.formats.content import Dotprompt, Prompt, Sampling, ToolDefinition
from apps.formats.dotprompt import front_matter, parameters, picoschema, syntax
from apps.formats.dotprompt.analysis import MAX_TAGS, Analysis, Analyzer, Template
from apps.formats.dotprompt.foreign import foreign_syntax
from apps.formats.dotprompt.front_matter import (
    SECTIONS,
    TYPES,
    FrontMatter,
    objection_to,
    setting_meant_by,
)
from apps.formats.dotprompt.picoschema import FindSchema
from apps.formats.rules import Problem, Remark, line_at
from qinglong.core.concurrency import in_turns
from qinglong.core.identifiers import MODEL_NAME, PROMPT_ID, TOOL_NAME
from qinglong.core.refusals import invalid

MAX_FRONT_MATTER_CHARACTERS = 512 * 1024

# The keys that mean something in an embedding prompt.
_EMBEDDING_KEYS = {
    *("name", "description", "version", "metadata", "model", "locked"),
    *("config.dimensions", "input.schema", "input.default", "output.format"),
}


class Compiled(msgspec.Struct):
    prompts: list[Prompt] = []
    partials: dict[str, str] = {}
    unused_files: list[str] = []
    problems: list[Remark] = []
    warnings: list[Remark] = []


def compile_files(files: Mapping[str, str], find_schema: FindSchema) -> Compiled:
    if sum(text.count("{{") for text in files.values()) > MAX_TAGS:
        raise invalid(f"A package holds at most {MAX_TAGS} tags.")
    compiled = Compiled()
    partials = _parse_partials(files, compiled.problems)
    # A tag may name a partial as its file does, with the underscore.
    partials = {f"_{name}": each for name, each in partials.items()} | partials
    analyzer, header_characters = Analyzer(partials), 0
    paths_by_id: dict[str, str] = {}
    for path, text in in_turns(files.items()):
        if rules.is_partial(path):
            continue
        file = _File(path, text, find_schema)
        try:
            prompt, analysis = file.compile(analyzer)
            if (other := paths_by_id.setdefault(prompt.id, path)) != path:
                raise Problem(f"Its name gives the id {prompt.id}, as that of {other} does.")
            compiled.prompts.append(prompt)
            compiled.partials |= {name: files[partials[name].file] for name in analysis.partials}
        except Problem as problem:
            file.problems.append(problem)
        if file.problems:
            file.problems += front_matter.false_spaces(text, file.header)
        found = sorted(file.problems, key=lambda each: (each.file or path, each.line or 0))
        compiled.problems += [problem.placed(path) for problem in found]
        compiled.warnings += [warning.placed(path) for warning in file.warnings]
        header_characters += len(file.header)
        if header_characters > MAX_FRONT_MATTER_CHARACTERS:
            limit = f"at most {MAX_FRONT_MATTER_CHARACTERS} characters of front matter"
            raise invalid(f"A package holds {limit}.")
    used = {partials[name].file for name in compiled.partials}
    compiled.unused_files = sorted({each.file for each in partials.values()} - used)
    return compiled


def _parse_partials(files: Mapping[str, str], problems: list[Remark]) -> dict[str, Template]:
    partials: dict[str, Template] = {}
    for path in in_turns(filter(rules.is_partial, files)):
        name, text = PurePosixPath(path).stem[1:], files[path]
        found = list(rules.template_problems(text))
        if name in partials:
            found.append(Problem(f"{partials[name].file} is a partial of the same name."))
        if re.match(r"---\s*\n[\w.]+:", text):
            found.append(Problem("Front matter in a partial is not supported.", 1))
        nodes, found = ([], found) if found else syntax.parse(text)
        found += foreign_syntax(text)
        partials[name] = Template(path, nodes)
        problems += [problem.placed(path) for problem in found]
    return partials


class _File:
    """One prompt's file. A problem that hides all others is raised, and the rest are collected."""

    def __init__(self, path: str, text: str, find_schema: FindSchema) -> None:
        self.path, self.text = path, text
        self._find_schema = find_schema
        self.header = ""
        self.problems: list[Problem] = []
        self.warnings: list[Problem] = []
        self._front = FrontMatter({}, {})
        self._fields: dict[str, Any] = {}
        self._input_is_known = True

    def compile(self, analyzer: Analyzer) -> tuple[Prompt, Analysis]:
        for problem in rules.template_problems(self.text):
            raise problem
        parts = front_matter.split(self.text)
        self.header = self.text[slice(*parts.header)]
        if not self.header and re.match(r"(?:model|name|config|input):[^{]*?\n---\s", self.text):
            self._warn(
                "This looks like front matter, but has no --- above it, so it is sent as text."
            )
        self._read_fields(line_at(self.text, parts.header[0]))
        analysis = self._analyze(analyzer, *parts.body)
        declared, output_schema = self._input_schema(), self._output_schema()
        schema = declared or parameters.infer_schema(analysis.uses)
        defaults = self._fields.get("input.default", {})
        if self._input_is_known:
            self._check_uses(declared, analysis)
            self._check_defaults(schema, defaults, analysis)
        prompt_id, fallback = rules.prompt_id_from(self.path), self._fields.get("fallback")
        is_embedding = self._fields.get("output.format") == "embedding"
        if is_embedding:
            fallback = []  # Nor do the project's apply.
        prompt = Prompt(
            id=prompt_id,
            name=parameters.one_line(self._fields.get("name")) or prompt_id,
            description=parameters.one_line(self._fields.get("description")),
            parameters=parameters.parameters_of(
                schema, defaults, analysis.media_parameters, declared=bool(declared)
            ),
            template=self.text,
            dotprompt=Dotprompt(
                body=parts.body,
                partials=sorted(analysis.partials),
                input_schema=_json(schema),
                defaults=_json(defaults),
                output_schema=None if output_schema is None else _json(output_schema),
            ),
            model=self._fields.get("model"),
            max_output_tokens=self._fields.get("config.maxOutputTokens"),
            temperature=self._fields.get("config.temperature"),
            sampling=self._sampling(),
            fallback=[fallback] if isinstance(fallback, str) else fallback,
            locked=self._fields.get("locked", False),
            cache=self._fields.get("cache", False),
            tool_definitions=self._tool_definitions(),
            caller_tools=self._fields.get("tools", []),
            tool_choice=self._fields.get("toolChoice"),
            caller_system=self._fields.get("callerSystem", False),
            is_embedding=is_embedding,
            dimensions=self._fields.get("config.dimensions"),
        )
        if is_embedding:
            self._check_embedding(prompt, analysis)
        elif prompt.dimensions:
            self._report("config.dimensions needs output.format: embedding.", "config")
        if not all(map(MODEL_NAME.fits, prompt.fallback or ())):
            self._report(f"Each fallback must be {MODEL_NAME.rule}.", "fallback")
        if prompt.model is not None and not MODEL_NAME.fits(prompt.model):
            self._report(f"The model must be {MODEL_NAME.rule}.", "model")
        if not PROMPT_ID.fits(prompt_id):
            raise Problem(
                f"Rename this file. Its name gives the id, which must be {PROMPT_ID.rule}."
            )
        self.problems += [Problem(message, 1) for message in rules.prompt_problems(prompt)]
        return prompt, analysis

    def _report(self, message: str, *keys: str) -> None:
        self.problems.append(Problem(message, self._front.line(*keys)))

    def _warn(self, message: str, *keys: str) -> None:
        self.warnings.append(Problem(message, self._front.line(*keys)))

    def _check_embedding(self, prompt: Prompt, analysis: Analysis) -> None:
        never_mixed = "vectors from two models cannot be compared"
        if prompt.model is None:
            self._report(f"An embedding prompt must name its model: {never_mixed}.", "output")
        for name in sorted(self._fields.keys() - _EMBEDDING_KEYS):
            if self._fields[name] is not False and self._fields[name] != []:
                why = f": {never_mixed}" if name == "fallback" else ""
                self._report(f"An embedding prompt has no {name}{why}.", *name.split("."))
        has_role = re.search(r"\{\{~?\s*role\s+[\"']", prompt.body)
        if has_role or analysis.history_line or analysis.media_parameters:
            message = "An embedding's template is one text, with no role, history or media."
            self._report(message, "output")
        takes_text = any(each.required and not each.is_json for each in prompt.parameters)
        if self._input_is_known and not (takes_text or analysis.problems):
            message = "An embedding's template needs a required text, such as {{text}}."
            self._report(message, "output")

    def _sampling(self) -> Sampling | None:
        names = Sampling.__struct_encode_fields__
        given = {
            name: self._fields[key] for name in names if (key := f"config.{name}") in self._fields
        }
        return msgspec.convert(given, Sampling) if given else None

    def _tool_definitions(self) -> list[ToolDefinition]:
        tools: dict[str, ToolDefinition] = {}
        for index, tool in enumerate(self._fields.get("toolDefs", [])):
            keys = ("toolDefs", str(index))
            written = tool.input_schema or {"type": "object", "properties": {}}
            schema = self._checked_schema(written, "A tool's inputSchema", *keys, "inputSchema")
            if not TOOL_NAME.fits(tool.name):
                self._report(f"A tool's name must be {TOOL_NAME.rule}.", *keys)
            elif tool.name in tools:
                self._report(f"Tool {tool.name} is defined twice.", *keys)
            elif schema is not None and schema.get("type") != "object":
                self._report("A tool's inputSchema must be that of an object.", *keys)
            tools[tool.name] = ToolDefinition(
                name=tool.name, description=tool.description, input_schema=_json(schema)
            )
        return list(tools.values())

    def _read_fields(self, first_line: int) -> None:
        try:
            self._front = front_matter.read_front_matter(self.header, first_line)
        except Problem as problem:
            self.problems.append(problem)
            self._input_is_known = False
        for key, value in self._front.fields.items():
            if key in SECTIONS and isinstance(value, dict):
                for inner_key, inner_value in value.items():
                    self._read_field(inner_value, key, inner_key)
            elif key in SECTIONS:
                if value is not None:
                    self._report(f"{key} must hold keys and values.", key)
            elif key.partition(".")[0] in SECTIONS:
                self._report(f"Write {key} as one key indented under the other.", key)
            elif "." not in key:
                self._read_field(value, key)

    def _read_field(self, value: Any, *keys: str) -> None:
        name = ".".join(keys)
        if name not in TYPES and (meant := setting_meant_by(name)):
            self._warn(f"{name} is taken as {meant}.", *keys)
            name = meant
        if name in self._fields:
            self._report(f"{name} is given twice.", *keys)
        elif name not in TYPES:
            if objection := objection_to(name):
                self._report(objection, *keys)
            else:
                self._warn(f"{name} has no effect here.", *keys)
        elif value is not None:
            try:
                self._fields[name] = msgspec.convert(value, TYPES[name])
            except msgspec.ValidationError as error:
                self._report(f"{name} is not valid: {error}.", *keys)

    def _analyze(self, analyzer: Analyzer, start: int, end: int) -> Analysis:
        body, line = self.text[start:end], line_at(self.text, start)
        if not body.strip():
            self.problems.append(
                Problem("The template is empty: write it below the front matter.", line)
            )
        nodes, problems = syntax.parse(body, line)
        analysis = analyzer.analyze(Template(self.path, nodes))
        analysis.problems += problems
        self.problems += [*analysis.problems, *foreign_syntax(body, line)]
        return analysis

    def _schema(self, section: str) -> Schema | None:
        written = self._fields.get(f"{section}.schema")
        if written is None:
            return None
        return self._checked_schema(written, f"{section}.schema", section, "schema")

    def _checked_schema(self, written: Any, what: str, *keys: str) -> Schema | None:
        try:
            return schemas.self_contained(picoschema.to_json_schema(written, self._find_schema))
        except BadSchema as error:
            for fault in picoschema.faults_in(error):
                self._report(f"{what} is not valid: {fault}.", *keys, *fault.keys)
            return None

    def _input_schema(self) -> Schema | None:
        if "input.schema" not in self._fields:
            return None
        if (schema := self._schema("input")) is not None:
            names = schema.setdefault("properties", {})
            if schema.get("type") != "object":
                self._report("An input.schema that is not an object is not supported.", "input")
            elif isinstance(schema.get("additionalProperties"), dict):
                self._report("A wildcard is not supported among parameters: name each.", "input")
            elif unknown := [name for name in schema.get("required", ()) if name not in names]:
                for name in unknown:
                    message = f"{name} is required, but is not among the properties."
                    self._report(message, "input", "schema", "required")
            else:
                return schema
        self._input_is_known = False
        return None

    def _output_schema(self) -> Schema | None:
        schema, form = self._schema("output"), self._fields.get("output.format")
        if form == "text" and schema is not None:
            self._report("With output.schema, the format must be json.", "output", "format")
        return {} if schema is None and form == "json" else schema

    def _check_uses(self, declared: Schema | None, analysis: Analysis) -> None:
        if declared is None:
            message = "To use all parameters at once, as `this` does, declare input.schema."
            whole = [use for use in analysis.uses if not use.path]
            self.problems += [Problem(message, use.line, use.file) for use in whole]
            return
        self.problems += parameters.undeclared_uses(declared, analysis.uses)
        if analysis.history_line and "history" in declared["properties"]:
            message = "{{history}} is the caller's messages. For the parameter, write this.history."
            self.warnings.append(Problem(message, analysis.history_line))
        # A tag that could not be read may be the one that uses it.
        for name in [] if analysis.problems else parameters.unused_names(declared, analysis.uses):
            written = self._fields["input.schema"]
            keys = [key for key in written if picoschema.field_name(key) == name]
            message = f"Parameter {name} is declared, but the template never uses it."
            self._warn(message, "input", "schema", *(keys or ["properties", name]))

    def _check_defaults(self, schema: Schema, defaults: dict[str, Any], analysis: Analysis) -> None:
        for name, value in defaults.items():
            keys = ("input", "default", name)
            if name not in schema["properties"]:
                if not analysis.problems:
                    self._warn(f"{name} has a default, but is not a parameter.", *keys)
            elif cause := schemas.fault(schema["properties"][name], value):
                self._report(f"The default of {name} {cause}.", *keys)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
