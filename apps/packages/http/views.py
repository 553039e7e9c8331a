"""Listing, reading, publishing and withdrawing packages."""

import re
from collections.abc import Container

import msgspec
from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter
from rest_framework.request import Request

from apps.access.http.bodies import read_body
from apps.access.http.openapi import documented, in_path
from apps.access.http.responses import HttpRefusal, json_response
from apps.access.http.views import GuardedView
from apps.packages import history, publishing, selectors
from apps.packages.http import documents
from apps.packages.models import Publication, State
from apps.packages.packing import Packed
from qinglong.core.identifiers import ID, PACKAGE_NAME
from qinglong.core.refusals import Refusal, invalid

DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 200
_MAX_GENERATION = 10**9 - 1

_IN_PROJECT = [in_path("project_id", ID)]
_OF_PACKAGE = [*_IN_PROJECT, in_path("package_name", PACKAGE_NAME)]
_IF_MATCH = OpenApiParameter(
    "If-Match", str, "header", description='Act only at this generation, as in "3".'
)
_ENTITY_TAG = re.compile(r'\s*(?:W/)?("?)([0-9]{1,9})\1\s*')


def _in_query(name: str, maximum: int) -> OpenApiParameter:
    return OpenApiParameter(name, {"type": "integer", "minimum": 1, "maximum": maximum})


class _PackagesView(GuardedView):
    def number(self, name: str, maximum: int) -> int | None:
        if name not in self.request.query_params:
            return None
        text = ",".join(self.request.query_params.getlist(name))
        if re.fullmatch(r"[1-9][0-9]{0,8}", text) and int(text) <= maximum:
            return int(text)
        self.mark_malformed(f"The query's {name} must be a number from 1 to {maximum}.")
        return None

    def mark_malformed(self, message: str) -> None:
        """The guard refuses it once it knows the caller, so that the refusal is audited."""
        self.caller = msgspec.structs.replace(self.caller, malformed=invalid(message))


class PackageListView(_PackagesView):
    query_names = frozenset({"after", "limit"})

    @documented(
        "listPackages",
        response=documents.PackageListResponse,
        parameters=[
            *_IN_PROJECT,
            OpenApiParameter("after", str, pattern=f"^{PACKAGE_NAME.pattern}$"),
            _in_query("limit", MAX_PAGE_SIZE),
        ],
    )
    def get(self, request: Request, project_id: str) -> HttpResponse:
        """List packages by name, a page at a time. Needs `project.read` or `package.manage`."""
        limit = self.number("limit", MAX_PAGE_SIZE) or DEFAULT_PAGE_SIZE
        page = selectors.page_of_packages(
            caller=self.caller,
            project_id=project_id,
            after=request.query_params.get("after"),
            limit=limit,
        )
        return json_response(documents.PackageListResponse(project_id, page.packages, page.next))


class PackageView(_PackagesView):
    @documented(
        "readPackage",
        response=documents.PackageSourceResponse,
        parameters=[*_OF_PACKAGE, _in_query("generation", _MAX_GENERATION)],
    )
    def get(self, request: Request, project_id: str, package_name: str) -> HttpResponse:
        """Read a generation's templates. The ETag is its number. Needs `prompt.template.read`."""
        generation = self.number("generation", _MAX_GENERATION)
        published = history.read_publication(
            caller=self.caller, project_id=project_id, name=package_name, generation=generation
        )
        files = history.files_of(published.package)
        place = (project_id, package_name, published.generation, published.state)
        return _tagged(documents.PackageSourceResponse(*place, files), published.generation)

    @documented(
        "publishPackage",
        request=Packed,
        response=documents.PublishResponse,
        parameters=[*_OF_PACKAGE, _IF_MATCH],
        refusals=[409, 412, 422],
    )
    def put(self, request: Request, project_id: str, package_name: str) -> HttpResponse:
        """Publish what `ql3 package pack` printed. Needs `package.manage`."""
        only_at = self._acceptable_generations()
        change, reading = publishing.publish_packed(
            caller=self.caller,
            project_id=project_id,
            name=package_name,
            receive=lambda: read_body(request._request, Packed),
            only_at=only_at,
        )
        prompts = [prompt.id for prompt in reading.package.prompts]
        place = _place(change.publication)
        body = documents.PublishResponse(*place, change.changed, prompts, reading.skipped)
        return _tagged(body, body.generation)

    @documented(
        "withdrawPackage",
        response=documents.WithdrawResponse,
        parameters=[*_OF_PACKAGE, _IF_MATCH],
        refusals=[409, 412],
    )
    def delete(self, request: Request, project_id: str, package_name: str) -> HttpResponse:
        """Stop a package from running until it is published again. Needs `package.manage`."""
        only_at = self._acceptable_generations()
        change = publishing.withdraw_package(
            caller=self.caller, project_id=project_id, name=package_name, only_at=only_at
        )
        body = documents.WithdrawResponse(*_place(change.publication), change.changed)
        return _tagged(body, body.generation)

    @property
    def query_names(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({"generation"} if self.request.method == "GET" else ())

    def refuse(self, refusal: Refusal) -> HttpResponse:
        if isinstance(refusal, publishing.Stale):
            refusal = HttpRefusal(
                412,
                "precondition_failed",
                refusal.message,
                reason=refusal.reason,
                hint=refusal.hint,
            )
        return super().refuse(refusal)

    def _acceptable_generations(self) -> Container[int] | None:
        header = self.request.META.get("HTTP_IF_MATCH")
        if header is None:
            return None
        if header.strip() == "*":
            return range(1, _MAX_GENERATION + 1)
        tags = [_ENTITY_TAG.fullmatch(tag) for tag in header.split(",")]
        if not all(tags):
            self.mark_malformed('If-Match must name a generation, as in "3".')
        return {int(tag[2]) for tag in tags if tag}


def _place(publication: Publication) -> tuple[str, str, int, State]:
    name, generation = publication.package_name, publication.generation
    return publication.project_id, name, generation, State(publication.state)


def _tagged(body: object, generation: int) -> HttpResponse:
    response = json_response(body)
    response["etag"] = f'"{generation}"'
    return response
