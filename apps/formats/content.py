"""What a package holds, once its files have been read and checked."""

from functools import lru_cache
from typing import Any, Final, Literal

import msgspec

from qinglong.core.documents import Document

MAX_FALLBACKS = 8
MAX_DIMENSIONS = 16_384

PACKED_SCHEMA: Final = "qinglong/packed-package@v1"
# The prompt that grades a test's answers, unless the package has one of that id.
GRADER_ID = "llm-rubric"


class Parameter(Document, kw_only=True):
    name: str
    description: str | None = None
    required: bool
    # Whether a command line gives it as JSON, and not as text.
    is_json: bool = False
    # Whether `{{media}}` uses it, so that it takes an image or a PDF.
    is_media: bool = False


class Dotprompt(Document, kw_only=True):
    """What publishing found in a .prompt file, so that executing reads no YAML.

    Schemas and defaults are JSON text, since a canonical generation would sort their keys, and
    a model writes an answer's fields in the order of its schema.
    """

    body: tuple[int, int]
    partials: list[str]
    input_schema: str
    defaults: str
    output_schema: str | None = None


class Sampling(Document, kw_only=True):
    """Further settings of a model. A protocol is sent those that it has."""

    top_p: float | None = None
    stop_sequences: list[str] = []
    seed: int | None = None
    reasoning_effort: str | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    verbosity: str | None = None


class ToolDefinition(Document, kw_only=True):
    name: str
    description: str | None = None
    # JSON text, as in Dotprompt.
    input_schema: str


class Prompt(Document, kw_only=True):
    id: str
    name: str
    description: str | None = None
    parameters: list[Parameter]
    # Of a .prompt file this is the whole text, and `dotprompt.body` says where its body lies.
    template: str
    dotprompt: Dotprompt | None = None
    # The prompt's own settings. A caller's beat them, and they beat the project's defaults.
    model: str | None = None
    max_output_tokens: int | None = None
    temperature: float | None = None
    sampling: Sampling | None = None
    # Each is named as `model` is. With None the project's apply.
    fallback: list[str] | None = None
    # Whether callers are kept from changing the model and its settings.
    locked: bool = False
    # Whether providers are told to cache what is the same in every call.
    cache: bool = False
    # The author's own tools, and the names of those that a caller may define: any, with "*".
    tool_definitions: list[ToolDefinition] = []
    caller_tools: list[str] = []
    tool_choice: Literal["auto", "none", "required"] | None = None
    # Whether a caller's system text stays system text.
    caller_system: bool = False
    # Whether its answer is a vector, and how many numbers the model is asked for.
    is_embedding: bool = False
    dimensions: int | None = None

    @property
    def output_schema(self) -> dict[str, Any] | None:
        """A JSON Schema with no $ref. An empty one asks for any JSON."""
        text = self.dotprompt and self.dotprompt.output_schema
        return msgspec.json.decode(text, type=dict[str, Any]) if text else None

    @property
    def body(self) -> str:
        """The template without its front matter."""
        return self.template[slice(*self.dotprompt.body)] if self.dotprompt else self.template

    def rules_of(self, parameter: Parameter) -> Any:
        """Its schema, which is shared, and so must not be changed."""
        if not self.dotprompt:
            return {"type": "string"}
        return _properties_in(self.dotprompt.input_schema)[parameter.name]

    def type_of(self, parameter: Parameter) -> str:
        """Its JSON type. Nothing else of its schema is shown, since that may quote the template."""
        rules = self.rules_of(parameter)
        usual = "any" if parameter.is_json else "string"
        kinds = rules.get("type", usual) if isinstance(rules, dict) else usual
        return kinds if isinstance(kinds, str) else " or ".join(k for k in kinds if k != "null")


class Package(Document, kw_only=True):
    name: str
    display_name: str | None = None
    version: str | None = None
    description: str | None = None
    prompts: list[Prompt]
    partials: dict[str, str] = {}

    def prompt(self, prompt_id: str) -> Prompt | None:
        return next((prompt for prompt in self.prompts if prompt.id == prompt_id), None)


@lru_cache(maxsize=2)
def _properties_in(input_schema: str) -> Any:
    """Callers go through the parameters of one prompt, or of its old and new form, in turn."""
    return msgspec.json.decode(input_schema)["properties"]
