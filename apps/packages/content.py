"""What a package holds, once its files have been read and checked."""

from typing import Any, Literal

import msgspec

from qinglong.core.documents import Document


class Parameter(Document, kw_only=True):
    name: str
    description: str | None = None
    required: bool


class Prompt(Document, kw_only=True):
    id: str
    name: str
    description: str | None = None
    parameters: list[Parameter]
    template: str
    # The prompt's own settings. A caller's beat them, and they beat the project's defaults.
    model: str | None = None
    max_output_tokens: int | None = None
    temperature: float | None = None
    output_schema: dict[str, Any] | None = None


class Package(Document, kw_only=True):
    name: str
    display_name: str | None = None
    version: str | None = None
    description: str | None = None
    prompts: list[Prompt]

    def prompt(self, prompt_id: str) -> Prompt | None:
        return next((prompt for prompt in self.prompts if prompt.id == prompt_id), None)


class Message(msgspec.Struct, frozen=True):
    role: Literal["system", "user", "assistant"]
    content: str
