"""The JSON results of QingLong's local command, which `--json` prints too."""

from typing import Any

import msgspec

from apps.prompts.catalog import Catalog
from apps.prompts.models import Run
from apps.prompts.receipts import admission_receipt, finalization_receipt
from apps.prompts.requests import Target
from apps.prompts.results import Result, execution_document, run_ids


def inspected(catalog: Catalog) -> dict[str, Any]:
    return {**_opening("prompt.inspect"), **msgspec.to_builtins(catalog)}


def executed(target: Target, result: Result) -> dict[str, Any]:
    run = result.run
    return {
        **_opening("prompt.execute"),
        "status": result.status,
        **target.document(),
        "requestId": run.request_id,
        **run_ids(run),
        "planDigest": run.plan_digest,
        "receiptDigest": admission_receipt(run).digest,
        "finalizationDigest": finalization_receipt(run).digest,
        "runStatus": run.status,
        "result": result.answer(),
    }


def execution_inspected(
    target: Target, request_id: str, run: Run | None, *, with_outcome: bool
) -> dict[str, Any]:
    return {
        **_opening("prompt.execution.inspect"),
        **target.document(),
        "executionRequestId": request_id,
        "found": run is not None,
        "execution": run and execution_document(run, with_outcome=with_outcome),
    }


def _opening(operation: str) -> dict[str, Any]:
    return {"schemaVersion": 1, "operation": operation}
