"""The bodies and events of OpenAI's Responses API, as far as a stored prompt needs them."""

from typing import Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from apps.prompts.models import Run
from apps.prompts.results import Result, usage_of
from qinglong.core.clock import SECOND_MS
from qinglong.core.refusals import Reason, Spent


class StoredPrompt(msgspec.Struct, forbid_unknown_fields=True):
    """`id` is PACKAGE/PROMPT. The current generation always runs, so there is no `version`."""

    id: str
    variables: dict[str, Any] | None = None


class ResponsesRequest(msgspec.Struct, forbid_unknown_fields=True):
    """Any other field, such as `input`, `instructions` or `tools`, is refused by name."""

    prompt: StoredPrompt
    model: str | None = None
    max_output_tokens: int | None = None
    temperature: float | None = None
    stream: bool | None = None
    store: Literal[False] | None = None
    keep: str | None = None


class OpenAiResponse(msgspec.Struct, kw_only=True):
    id: str
    object: Literal["response"] = "response"
    created_at: int
    status: Literal["in_progress", "completed", "incomplete"] = "in_progress"
    model: str
    output: list[dict[str, Any]] = []
    usage: dict[str, Any] | None = None
    incomplete_details: dict[str, str] | None = None
    error: None = None
    # OpenAI echoes the rendered template here. We never do.
    instructions: None = None
    parallel_tool_calls: bool = False
    tool_choice: str = "none"
    tools: list[Any] = []
    warning: str | UnsetType = UNSET


class OpenAiError(msgspec.Struct):
    message: str
    type: str
    param: None
    code: Reason
    hint: str | None
    spent: Spent | None


class OpenAiErrorBody(msgspec.Struct):
    error: OpenAiError


_INCOMPLETE_BECAUSE = {"length": "max_output_tokens", "content_filter": "content_filter"}


def begun(run: Run) -> OpenAiResponse:
    return OpenAiResponse(
        id=f"resp_{run.id.hex}", created_at=run.admitted_at_ms // SECOND_MS, model=run.model
    )


def finished(result: Result) -> OpenAiResponse:
    response = begun(result.run)
    cause = _INCOMPLETE_BECAUSE.get(result.run.finish_reason or "")
    response.status = "incomplete" if cause else "completed"
    response.incomplete_details = {"reason": cause} if cause else None
    response.output = [message(result.run, response.status, [text_part(result.text or "")])]
    response.warning = result.warning or UNSET
    if usage := usage_of(result.run):
        response.usage = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
            # The SDK's types require these. Reasoning is not counted apart.
            "input_tokens_details": {
                "cached_tokens": result.run.cached_tokens or 0,
                "cache_write_tokens": 0,
            },
            "output_tokens_details": {"reasoning_tokens": 0},
        }
    return response


def message(run: Run, status: str, content: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "id": f"msg_{run.id.hex}",
        "type": "message",
        "role": "assistant",
        "status": status,
        "content": content,
    }


def text_part(text: str) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": []}
