"""The result of an execution, and its parts as QingLong's documents show them."""

from typing import Any

import msgspec

from apps.prompts.models import Run, RunStatus
from qinglong.core.refusals import Reason, Refusal, Spent


class Result(msgspec.Struct, frozen=True):
    run: Run
    replayed: bool
    # None on a replay: the answer went to whoever asked first.
    text: str | None = None

    def __repr__(self) -> str:
        return f"Result({self.run.request_id})"

    @property
    def status(self) -> str:
        if self.replayed:
            return "existing"
        return "resumed" if self.run.attempt > 1 else "executed"

    def raise_if_failed(self) -> None:
        """In our short forms, the replay of a failed run repeats its refusal."""
        run = self.run
        if run.status != RunStatus.SUCCEEDED:
            raise Refusal(
                Reason(str(run.reason)),
                f"Request {run.request_id} failed earlier, and is not sent again. {run.message}",
                hint="To try again, use a new request id.",
                spent=Spent(run.spent),
            )

    def answer(self) -> dict[str, Any] | None:
        """QingLong's RESULT."""
        if self.text is None:
            return None
        return {
            "provider": self.run.provider,
            "model": self.run.model,
            "text": self.text,
            "finishReason": self.run.finish_reason,
            "usage": usage_document(self.run),
        }


def run_ids(run: Run) -> dict[str, str]:
    return {
        "invocationId": f"ppi:{run.id.hex}",
        "runId": f"ppr:{run.id.hex}",
        "stepRunId": f"pps:{run.id.hex}",
    }


def usage_document(run: Run) -> dict[str, int] | None:
    if run.input_tokens is None or run.output_tokens is None:
        return None
    return {
        "inputTokens": run.input_tokens,
        "outputTokens": run.output_tokens,
        "totalTokens": run.input_tokens + run.output_tokens,
    }


def execution_document(run: Run, *, with_outcome: bool) -> dict[str, Any]:
    """QingLong's EXEC. A run has one step, so its counters follow from its status."""
    running = run.status == RunStatus.RUNNING
    document = {
        **run_ids(run),
        "runStatus": run.status,
        "runVersion": 3 if running else 5,
        "eventSequence": 3 if running else 5,
        "stepStatus": "lost" if run.lost else run.status,
        "stepVersion": 2 if running else 3,
        "admittedAtMs": run.admitted_at_ms,
        "startedAtMs": run.admitted_at_ms,
        "finishedAtMs": run.finished_at_ms,
        "finalizedAtMs": run.finished_at_ms,
    }
    outcome = {"spent": run.spent, "reason": run.reason, "usage": usage_document(run)}
    return document | outcome if with_outcome else document
