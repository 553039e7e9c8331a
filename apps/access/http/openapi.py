"""Describing a route for the OpenAPI document, from the same types that parse and answer it."""

from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema

from apps.access.http.responses import RefusalBody
from qinglong.core.identifiers import Shape

Handler = TypeVar("Handler", bound=Callable[..., Any])

_REFERENCE = "#/components/schemas/{name}"
_ALWAYS_POSSIBLE = {400, 401, 403, 404, 429, 503}
_POSSIBLE_WITH_A_BODY = {408, 413, 415}

_types: dict[type, None] = {}


def documented(
    operation_id: str,
    *,
    response: type,
    request: type | None = None,
    parameters: Iterable[OpenApiParameter] = (),
    refusals: Iterable[int] = (),
    refusal_body: type = RefusalBody,
    streams: bool = False,
) -> Callable[[Handler], Handler]:
    """Document a handler, whose docstring describes it. `refusals` are its further statuses."""
    statuses = _ALWAYS_POSSIBLE | set(refusals) | (_POSSIBLE_WITH_A_BODY if request else set())
    responses: dict[Any, Any] = {
        (200, "application/json"): OpenApiResponse(_refer_to(response), "Done.")
    }
    if streams:
        responses[200, "text/event-stream"] = OpenApiResponse({"type": "string"}, "Done.")
    for status in sorted(statuses):
        responses[status] = OpenApiResponse(_refer_to(refusal_body), HTTPStatus(status).phrase)
    return extend_schema(
        operation_id=operation_id,
        parameters=list(parameters),
        request={"application/json": _refer_to(request)} if request else None,
        responses=responses,
        auth=[{"token": []}],  # type: ignore[list-item]
    )


def in_path(name: str, shape: Shape) -> OpenApiParameter:
    return OpenApiParameter(name, str, "path", pattern=f"^{shape.pattern}$")


def in_header(name: str, shape: Shape, description: str) -> OpenApiParameter:
    return OpenApiParameter(
        name, str, "header", pattern=f"^{shape.pattern}$", description=description
    )


def add_components(result: dict[str, Any], **context: Any) -> dict[str, Any]:
    """A drf-spectacular hook that defines every type which a route refers to."""
    _, schemas = msgspec.json.schema_components(list(_types), ref_template=_REFERENCE)
    result["components"] = {
        "schemas": schemas,
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    for operations in result["paths"].values():
        for operation in operations.values():
            if "requestBody" in operation:
                operation["requestBody"]["required"] = True
    return result


def _refer_to(shape: type) -> dict[str, str]:
    _types[shape] = None
    return {"$ref": _REFERENCE.format(name=shape.__name__)}
