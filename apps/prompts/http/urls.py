"""The prompt routes, under /api/v3/projects/{project_id}/. Importing this loads the gateway."""

from django.urls import path

from apps.prompts.http.executing import ExecuteView
from apps.prompts.http.openai import ResponsesView
from apps.prompts.http.reading import ArtifactView, CatalogView, OutputView, StatusView

_PROMPTS = "packages/<package_name>/prompts"
_EXECUTIONS = f"{_PROMPTS}/<prompt_id>/executions"

urlpatterns = [
    path(_EXECUTIONS, ExecuteView.as_view(), name="execute"),
    path("openai/v1/responses", ResponsesView.as_view(), name="openai"),
    path(_PROMPTS, CatalogView.as_view(), name="catalog"),
    path(f"{_EXECUTIONS}/<request_id>", StatusView.as_view(), name="status"),
    path(f"{_EXECUTIONS}/<request_id>/output", OutputView.as_view(), name="output"),
    path(
        "runs/<run_id>/prompt-output-artifacts/<artifact_id>",
        ArtifactView.as_view(),
        name="artifact",
    ),
]
