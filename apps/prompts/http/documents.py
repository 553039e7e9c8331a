"""The bodies of the prompt routes."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from apps.prompts.catalog import Catalog
from apps.prompts.output_modes import OutputMode
from apps.prompts.requests import DEFAULT_TIMEOUT_MS
from apps.prompts.results import Answer, Execution, Reference
from qinglong.core.documents import Document


class ExecutionRequest(Document, kw_only=True):
    """`parameters` is enough. A body that names its `schema` gets QingLong's bare replays."""

    schema: Literal["qinglong/cluster-plugin-package-prompt-execution-request@v2"] | None = None
    request_id: Annotated[str, Meta(description="Or send Idempotency-Key.")] | None = None
    trace_id: str | None = None
    parameters: dict[str, Any] = {}
    provider: str | None = None
    model: str | None = None
    max_output_tokens: int | None = None
    temperature: float | None = None
    timeout_ms: int = DEFAULT_TIMEOUT_MS
    keep: Annotated[str, Meta(description="From 1h to 365d.", examples=["1h"])] | None = None
    output: OutputMode | None = None


class _Response(Document, tag_field="schema"):
    pass


class CatalogResponse(
    Catalog, frozen=True, tag_field="schema", tag="qinglong/plugin-package-prompt-catalog@v1"
):
    pass


class ExecutionResponse(
    _Response, tag="qinglong/cluster-plugin-package-prompt-execution-response@v2"
):
    status: Literal["executed", "resumed", "existing"]
    replayed: bool
    request_id: str
    invocation_id: str
    run_id: str
    step_run_id: str
    run_status: str
    result: Answer | None
    output_artifact: Reference | UnsetType = UNSET
    warning: str | UnsetType = UNSET


class StatusResponse(_Response, tag="qinglong/plugin-package-prompt-execution-inspection@v1"):
    found: bool
    project_id: str
    package_name: str
    prompt_id: str
    execution_request_id: str
    execution: Execution


class OutputResponse(
    _Response, tag="qinglong/cluster-plugin-package-prompt-execution-output-read-response@v1"
):
    status: Literal["available"]
    project_id: str
    package_name: str
    prompt_id: str
    execution_request_id: str
    reference: Reference | None
    result: Answer | None


class ArtifactResponse(
    _Response, tag="qinglong/cluster-plugin-package-prompt-output-read-response@v1"
):
    status: Literal["available"]
    reference: Reference | None
    result: Answer | None
