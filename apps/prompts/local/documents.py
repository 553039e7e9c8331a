"""The JSON results of QingLong's local command, which `--json` prints too."""

from typing import Any

import msgspec

from apps.prompts.catalog import Catalog
from apps.prompts.models import Run
from apps.prompts.receipts import admission_receipt, finalization_receipt
from apps.prompts.requests import Target
from apps.prompts.results import Result, execution_of, run_ids, usage_of


def inspected(catalog: Catalog) -> dict[str, Any]:
    return {**_opening("prompt.inspect"), **msgspec.to_builtins(catalog)}


def executed(target: Target, result: Result) -> dict[str, Any]:
    run = result.run
    document = {
        **_opening("prompt.execute"),
        "status": result.status,
        **msgspec.to_builtins(target),
        "requestId": run.request_id,
        **dict(zip(["invocationId", "runId", "stepRunId"], run_ids(run), strict=True)),
        "planDigest": run.plan_digest,
        "receiptDigest": admission_receipt(run).digest,
        "finalizationDigest": finalization_receipt(run).digest,
        "runStatus": run.status,
        "result": result.answer(),
    }
    return document | {"outputArtifact": result.reference()} if result.kept else document


def execution_inspected(
    target: Target, request_id: str, run: Run | None, *, with_outcome: bool
) -> dict[str, Any]:
    execution = run and msgspec.to_builtins(execution_of(run))
    if run and execution and with_outcome:
        execution |= {"spent": run.spent, "reason": run.reason, "usage": usage_of(run)}
        execution |= {"costMicros": run.cost_micros, "estimated": run.estimated}
    about = _about_execution("prompt.execution.inspect", target, request_id)
    return about | {"found": run is not None, "execution": execution}


def output_read(target: Target, request_id: str, result: Result | None) -> dict[str, Any]:
    about = _about_execution("prompt.execution.output.read", target, request_id)
    if result is None:
        return about | {"status": "not_found"}
    return about | {
        "status": "available",
        "reference": result.reference(),
        "result": result.answer(),
    }


def _about_execution(operation: str, target: Target, request_id: str) -> dict[str, Any]:
    return {**_opening(operation), **msgspec.to_builtins(target), "executionRequestId": request_id}


def _opening(operation: str) -> dict[str, Any]:
    return {"schemaVersion": 1, "operation": operation}
