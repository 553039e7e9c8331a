"""The routes that only read: the catalog, an execution's status, and kept answers."""

from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter
from msgspec.structs import astuple
from rest_framework.request import Request

from apps.access.http.openapi import documented, in_path
from apps.access.http.responses import HttpRefusal, json_response
from apps.access.http.views import GuardedView
from apps.prompts.catalog import read_catalog
from apps.prompts.http import documents
from apps.prompts.outputs import read_artifact, read_output
from apps.prompts.requests import Target
from apps.prompts.results import execution_of
from apps.prompts.status import execution_not_found, read_status
from qinglong.core.identifiers import ID, PACKAGE_NAME, PROMPT_ID
from qinglong.core.refusals import Reason, Refusal

IN_PROJECT = [in_path("project_id", ID)]
IN_PACKAGE = [*IN_PROJECT, in_path("package_name", PACKAGE_NAME)]
OF_PROMPT = [*IN_PACKAGE, in_path("prompt_id", PROMPT_ID)]
OF_EXECUTION = [*OF_PROMPT, in_path("request_id", ID)]


class CatalogView(GuardedView):
    codes = {400: "invalid_prompt_catalog_request", 503: "prompt_catalog_unavailable"}

    @documented("listPrompts", response=documents.CatalogResponse, parameters=IN_PACKAGE)
    def get(self, request: Request, project_id: str, package_name: str) -> HttpResponse:
        """List a package's prompts and their parameters. Needs `model.invoke`."""
        catalog = read_catalog(caller=self.caller, project_id=project_id, package_name=package_name)
        if (catalog.project_id, catalog.package_name) != (project_id, package_name):
            raise Refusal(Reason.UNAVAILABLE, "The catalog that was read is another package's.")
        return json_response(documents.CatalogResponse(*astuple(catalog)))


class StatusView(GuardedView):
    codes = {
        400: "invalid_request_body",
        404: "prompt_execution_not_found",
        503: "prompt_execution_inspection_unavailable",
    }

    @documented("getExecution", response=documents.StatusResponse, parameters=OF_EXECUTION)
    def get(self, request: Request, request_id: str, **names: str) -> HttpResponse:
        """Show what became of a request id. Needs `run.read`."""
        target = Target(**names)
        run = read_status(caller=self.caller, target=target, request_id=request_id)
        if run is None:
            raise execution_not_found(target, request_id)
        return json_response(
            documents.StatusResponse(
                found=True, **names, execution_request_id=request_id, execution=execution_of(run)
            )
        )


class _KeptAnswerView(GuardedView):
    def refuse(self, refusal: Refusal) -> HttpResponse:
        if refusal.reason is Reason.FORBIDDEN:
            # As in QingLong, an answer that is not yours does not exist.
            message = "No answer that you may read is kept for that request."
            refusal = HttpRefusal(
                404, "artifact_not_found", message, reason=Reason.OUTPUT_NOT_FOUND
            )
        return super().refuse(refusal)


class OutputView(_KeptAnswerView):
    codes = {
        400: "invalid_prompt_execution_output_read_request",
        404: "prompt_execution_output_not_found",
        503: "prompt_execution_output_read_unavailable",
    }

    @documented("getOutput", response=documents.OutputResponse, parameters=OF_EXECUTION)
    def get(self, request: Request, request_id: str, **names: str) -> HttpResponse:
        """Read a kept answer by its request id: your own, or as an admin anybody's."""
        result = read_output(caller=self.caller, target=Target(**names), request_id=request_id)
        return json_response(
            documents.OutputResponse(
                status="available",
                **names,
                execution_request_id=request_id,
                reference=result.reference(),
                result=result.answer(),
            )
        )


class ArtifactView(_KeptAnswerView):
    codes = {
        400: "invalid_prompt_output_read_request",
        404: "prompt_output_not_found",
        503: "prompt_output_read_unavailable",
    }
    query_names = frozenset({"artifact_digest"})

    @documented(
        "getArtifact",
        response=documents.ArtifactResponse,
        parameters=[
            *IN_PROJECT,
            in_path("run_id", ID),
            in_path("artifact_id", ID),
            OpenApiParameter("artifact_digest", str, required=True, pattern="^[0-9a-f]{64}$"),
        ],
    )
    def get(self, request: Request, **names: str) -> HttpResponse:
        """Read a kept answer by the `outputArtifact` reference that its execution returned."""
        digest = ",".join(request.query_params.getlist("artifact_digest"))
        result = read_artifact(caller=self.caller, **names, artifact_digest=digest)
        return json_response(
            documents.ArtifactResponse("available", result.reference(), result.answer())
        )
