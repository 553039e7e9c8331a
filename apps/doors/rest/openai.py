"""The OpenAI SDK's stored-prompt call: `client.responses.create(prompt={...})`."""

from collections.abc import Generator, Iterator
from typing import Any

from django.http import HttpResponseBase
from rest_framework.request import Request as HttpRequest

from apps.doors.rest import openai_documents as documents
from apps.doors.rest.bodies import read_body
from apps.doors.rest.executing import EXECUTION_REFUSALS, IDEMPOTENCY_KEY, ExecutingView
from apps.doors.rest.openapi import documented
from apps.doors.rest.reading import IN_PROJECT
from apps.doors.rest.responses import http_refusal, json_response
from apps.doors.rest.running import HttpExecution, identify, with_headers
from apps.doors.rest.streaming import EventStream, event
from apps.prompts.outputs import in_short_form
from apps.prompts.requests import Request, Target
from apps.prompts.results import Result
from qinglong.core.clock import parse_duration_ms
from qinglong.core.refusals import Reason, Refusal, Spent, invalid

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ResponsesView(ExecutingView):
    @documented(
        "createResponse",
        tag="prompts",
        request=documents.ResponsesRequest,
        response=documents.OpenAiResponse,
        parameters=[*IN_PROJECT, IDEMPOTENCY_KEY],
        refusals=EXECUTION_REFUSALS,
        refusal_body=documents.OpenAiErrorBody,
        streams=True,
    )
    def post(self, request: HttpRequest, project_id: str) -> HttpResponseBase:
        """Run a prompt as the OpenAI SDK asks for a stored one. Needs the operator role."""
        execution = HttpExecution(self, project_id, lambda: self._read_request(project_id))
        if execution.replay:
            execution.replay = _with_answer(in_short_form(self.caller, execution.replay))
        if execution.request.stream:
            return EventStream(execution, self._events(execution))
        result = execution.result()
        return with_headers(json_response(documents.finished(result)), result)

    def describe(self, refusal: Refusal) -> documents.OpenAiErrorBody:
        status = refusal.status
        kind = _ERROR_TYPES.get(
            status, "server_error" if status >= 500 else "invalid_request_error"
        )
        error = documents.OpenAiError(
            refusal.message,
            kind,
            None,
            refusal.reason,
            refusal.hint_text(self.project_for_hints),
            refusal.spent,
        )
        return documents.OpenAiErrorBody(error)

    def _read_request(self, project_id: str) -> Request:
        body = read_body(self.request._request, documents.ResponsesRequest)
        variables = body.prompt.variables or {}
        return Request(
            target=Target.named(project_id, body.prompt.id),
            **identify(self),
            parameters={name: _value(variable) for name, variable in variables.items()},
            model=body.model,
            max_output_tokens=body.max_output_tokens,
            temperature=body.temperature,
            keep_ms=None if body.keep is None else parse_duration_ms(body.keep),
            stream=bool(body.stream),
        )

    def _events(self, execution: HttpExecution) -> Generator[bytes, None, None]:
        for number, (name, fields) in enumerate(self._story(execution)):
            yield event(name, {"type": name, "sequence_number": number, **fields})

    def _story(self, execution: HttpExecution) -> Iterator[tuple[str, dict[str, Any]]]:
        """The SDK's stream helper builds its response from exactly this order of events."""
        item = documents.message(execution.run, "in_progress", [])
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        yield "response.created", {"response": documents.begun(execution.run)}
        yield "response.output_item.added", {"output_index": 0, "item": item}
        yield "response.content_part.added", {**place, "part": documents.text_part("")}
        try:
            for news in execution.progress():
                if isinstance(news, str):
                    yield "response.output_text.delta", {**place, "delta": news, "logprobs": []}
        except Refusal as refusal:
            # The SDK raises only on the nested form. The flat one is what its types describe.
            error = self.report(refusal).error
            yield "error", {"code": error.code, "message": error.message, "error": error}
            return
        assert isinstance(news, Result)
        response = documents.finished(news)
        [item] = response.output
        yield "response.output_text.done", {**place, "text": news.text, "logprobs": []}
        yield "response.content_part.done", {**place, "part": item["content"][0]}
        yield "response.output_item.done", {"output_index": 0, "item": item}
        yield f"response.{response.status}", {"response": response}


def _value(variable: Any) -> Any:
    match variable:
        case {"type": "input_text", "text": str(text)}:
            return text
        case {"type": "input_image" | "input_file" as kind}:
            raise invalid(f"A variable cannot be an {kind}: prompts take text and JSON.")
    return variable


def _with_answer(replay: Result) -> Result:
    """OpenAI's shape has no receipt without an answer, and an empty one would pass for real."""
    if replay.text is not None:
        return replay
    refusal = http_refusal(
        409,
        "answer_not_kept",
        f"Request {replay.run.request_id} already succeeded, and its answer was not kept.",
        reason=Reason.OUTPUT_NOT_FOUND,
        hint='So that a retry gets the answer again, send extra_body={"keep": "1h"}.',
    )
    refusal.spent = Spent.YES
    raise refusal
