"""The bodies and events of OpenAI's Responses API, as far as a stored prompt needs them."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET

from apps.doors.rest.documents import ChosenModel, Keep, Temperature, TokenLimit
from apps.prompts.documents import Warned
from apps.prompts.models import Run
from apps.prompts.results import Result, usage_of
from qinglong.core.clock import SECOND_MS
from qinglong.core.fields import about
from qinglong.core.refusals import Reason, Spent

_EXAMPLE = {"id": "ops/summarize-log", "variables": {"log": "disk full"}}


class StoredPrompt(msgspec.Struct, forbid_unknown_fields=True):
    """`id` is PACKAGE/PROMPT or PACKAGE/PROMPT@LABEL. Callers name no `version`."""

    id: Annotated[str, about("The prompt, as PACKAGE/PROMPT.")]
    variables: Annotated[dict[str, Any] | None, about("Its values, by name.")] = None


class ResponsesRequest(msgspec.Struct, forbid_unknown_fields=True):
    """Any other field, such as `input`, `instructions` or `tools`, is refused by name."""

    prompt: Annotated[StoredPrompt, about("The stored prompt to run.", _EXAMPLE)]
    model: ChosenModel = None
    max_output_tokens: TokenLimit = None
    temperature: Temperature = None
    stream: Annotated[bool | None, about("Whether to answer in OpenAI's stream of events.")] = None
    store: Annotated[Literal[False] | None, about("Only false is taken: nothing is stored.")] = None
    keep: Keep = None


class OpenAiResponse(msgspec.Struct, kw_only=True):
    id: Annotated[str, about("Made from the run's id.")]
    object: Annotated[Literal["response"], about("Always `response`.")] = "response"
    created_at: Annotated[int, about("In seconds since the epoch.")]
    status: Annotated[
        Literal["in_progress", "completed", "incomplete"],
        about("`incomplete` if the text was cut short."),
    ] = "in_progress"
    model: Annotated[str, about("The model that was asked.")]
    output: Annotated[list[dict[str, Any]], about("One message, which holds the answer.")] = []
    usage: Annotated[dict[str, Any] | None, about("Null if the provider reported none.")] = None
    incomplete_details: Annotated[dict[str, str] | None, about("Why the text was cut short.")] = (
        None
    )
    error: Annotated[None, about("Always null: a failure is an error reply.")] = None
    instructions: Annotated[None, about("Always null: no template is ever shown.")] = None
    parallel_tool_calls: Annotated[bool, about("Always false.")] = False
    tool_choice: Annotated[str, about("Always `none`.")] = "none"
    tools: Annotated[list[Any], about("Always empty.")] = []
    warning: Warned = UNSET


class OpenAiError(msgspec.Struct):
    message: Annotated[str, about("What is wrong.")]
    type: Annotated[str, about("OpenAI's kind of error.")]
    param: Annotated[None, about("Always null.")]
    code: Annotated[Reason, about("Our reason. Match on this.")]
    hint: Annotated[str | None, about("What to do next.")]
    spent: Annotated[Spent | None, about("Whether the provider may have billed.")]


class OpenAiErrorBody(msgspec.Struct):
    error: Annotated[OpenAiError, about("The refusal.")]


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
    response.warning = result.full_warning or UNSET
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
