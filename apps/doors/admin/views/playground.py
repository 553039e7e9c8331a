"""Trying a prompt. It is an ordinary execution, whose answer streams to the page."""

from collections.abc import Generator
from typing import Any

from django.conf import settings
from django.http import HttpResponse, HttpResponseBase, JsonResponse
from django.utils.translation import gettext as _

from apps.access.roles import Permission
from apps.doors.admin.visits import Visit, link, note_refusal, server_url
from apps.doors.rest.bodies import read_body
from apps.doors.rest.capacity import Room
from apps.doors.rest.running import HttpExecution
from apps.doors.rest.streaming import EventStream, event
from apps.packages.chat_form import write_call
from apps.prompts.operations import (
    DescribePrompt,
    ListRunnablePrompts,
    RunnablePrompt,
    TypedParameter,
)
from apps.prompts.requests import Request, Target
from apps.prompts.results import Result
from qinglong.core.documents import MAX_EXECUTION_BYTES, Document
from qinglong.core.hints import suggest
from qinglong.core.money import format_money
from qinglong.core.refusals import Reason, Refusal


class Trial(Document):
    """Sent as JSON, since Django would spool a form's large file to disk."""

    parameters: dict[str, Any]


def prompts(visit: Visit) -> HttpResponse:
    asked = ListRunnablePrompts(project_id=_project(visit), after=visit.text("after") or None)
    return visit.show("prompts", _("Try a prompt"), page=asked.perform(visit.caller))


def prompt(visit: Visit) -> HttpResponse:
    target = _target(visit)
    project_id, package_name, prompt_id = target.project_id, target.package_name, target.prompt_id
    asked = DescribePrompt(package_name, prompt_id, label=target.label, project_id=project_id)
    found = asked.perform(visit.caller)
    required_first = sorted(found.parameters, key=lambda each: not each.required)
    route = f"api/v3/projects/{project_id}/packages/{package_name}/prompts/{prompt_id}/executions"
    return visit.show(
        "prompt",
        found.target,
        prompt=found,
        label=target.label or "",
        parameters=[(each, _choices(found, each)) for each in required_first],
        api_url=f"{server_url(visit.request)}/{route}",
    )


def run(visit: Visit) -> HttpResponseBase:
    def read_request() -> Request:
        body = read_body(
            visit.request, Trial, max_bytes=MAX_EXECUTION_BYTES, make_room=room.grow_to
        )
        return Request(target=target, parameters=body.parameters, stream=True)

    try:
        target = _target(visit)
        room = Room(target.project_id)
        execution = HttpExecution(visit, target, read_request, room)
    except Refusal as refusal:
        return JsonResponse(_problem(visit, refusal), status=refusal.status)
    return EventStream(execution, _events(visit, execution))


def _choices(found: RunnablePrompt, parameter: TypedParameter) -> list[str]:
    choices = found.input_schema["properties"][parameter.name].get("enum", [])
    return [] if parameter.is_json else [each for each in choices if isinstance(each, str)]


def _events(visit: Visit, execution: HttpExecution) -> Generator[bytes, None, None]:
    """They hold no translated text, since they are made after the request's language has gone."""
    url = link("execution", project=visit.project_id, request_id=execution.run.request_id)
    yield event("admitted", {"url": url})
    try:
        for news in execution.progress():
            if isinstance(news, Result):
                yield event("done", _facts(news))
            elif isinstance(news, str):
                yield event("delta", {"text": news})
    except Refusal as refusal:
        yield event("error", _problem(visit, refusal))


def _facts(result: Result) -> dict[str, object]:
    run = result.run
    return {
        "text": result.text,
        "warning": result.full_warning,
        "toolCalls": list(map(write_call, result.tool_calls)),
        "isCutShort": run.finish_reason in ("length", "content_filter"),
        "model": f"{run.provider}/{run.model}",
        "inputTokens": run.input_tokens,
        "outputTokens": run.output_tokens,
        "cost": None
        if run.cost_micros is None
        else "~" * run.estimated + format_money(run.cost_micros),
        "tookMs": (run.finished_at_ms or run.admitted_at_ms) - run.admitted_at_ms,
    }


def _problem(visit: Visit, refusal: Refusal) -> dict[str, object]:
    note_refusal(visit.request, refusal)
    return {"reason": refusal.reason, "message": refusal.message, "hint": visit.hint_of(refusal)}


def _target(visit: Visit) -> Target:
    return Target.named(_project(visit), visit.text("target"), visit.text("label").strip() or None)


def _project(visit: Visit) -> str:
    project_id = visit.one_project(Permission.MODEL_INVOKE)
    if not settings.QL3_CLUSTER_AI_ENABLED:
        message = _("This server was started without --ai, so it runs no prompt.")
        raise Refusal(Reason.PROMPT_NOT_FOUND, message, hint=suggest("serve --ai"))
    return project_id
