"""The prompts that a caller may run, as OpenAI's list of models."""

from typing import Annotated, Literal

import msgspec
from django.http import HttpResponse
from rest_framework.request import Request as HttpRequest

from apps.api.openai.base import OpenAiErrorBody, OpenAiView
from apps.api.openapi import documented, parameters_in
from apps.api.reading import IN_PROJECT
from apps.api.responses import json_response
from apps.prompts.catalog import is_runnable, runnable_targets
from apps.prompts.operations import TargetName
from qinglong.core.fields import about
from qinglong.core.refusals import Reason, Refusal


class OpenAiModel(msgspec.Struct, kw_only=True):
    id: TargetName
    object: Annotated[Literal["model"], about("Always `model`.")] = "model"
    created: Annotated[int, about("Always 0.")] = 0
    owned_by: Annotated[str, about("The project's id.")]


class OpenAiModels(msgspec.Struct, kw_only=True):
    object: Annotated[Literal["list"], about("Always `list`.")] = "list"
    data: Annotated[list[OpenAiModel], about("All of them, by package and then by id.")]


class ModelsView(OpenAiView):
    audited_as = "prompt.read"

    @documented(
        "listModels",
        tag="prompts",
        response=OpenAiModels,
        parameters=IN_PROJECT,
        refusal_body=OpenAiErrorBody,
    )
    def get(self, request: HttpRequest, project_id: str) -> HttpResponse:
        """List the prompts that you may run, as OpenAI lists models. Needs `model.invoke`."""
        targets = runnable_targets(self.caller, project_id)
        models = [OpenAiModel(id=each, owned_by=project_id) for each in targets]
        return json_response(OpenAiModels(data=models))


class OneModelView(OpenAiView):
    audited_as = "prompt.read"

    @documented(
        "retrieveModel",
        tag="prompts",
        response=OpenAiModel,
        parameters=[*IN_PROJECT, *parameters_in("path", model=TargetName)],
        refusal_body=OpenAiErrorBody,
    )
    def get(self, request: HttpRequest, project_id: str, model: str) -> HttpResponse:
        """Say whether you may run a prompt, as OpenAI shows a model. Needs `model.invoke`."""
        if not is_runnable(self.caller, project_id, model):
            message = "You may run no prompt of that name."
            raise Refusal(Reason.PROMPT_NOT_FOUND, message, hint="GET /models lists the others.")
        return json_response(OpenAiModel(id=model, owned_by=project_id))
