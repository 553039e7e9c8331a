"""Settling a run: recording, once, how it ended and what it spent."""

import logging
import time

from apps.gateway.calls import Failure, Reply, Usage
from apps.prompts.models import GRACE_MS, Run, RunStatus
from apps.prompts.receipts import finalization_receipt
from qinglong.core.clock import now_ms
from qinglong.core.database import StorageFault, durable_transaction, release_connection
from qinglong.core.refusals import Reason, Refusal, Spent

# Long enough to outlast a restart or a failover, and shorter than the grace period.
PATIENCE_SECONDS = 15

_OUTCOME_FIELDS = (
    "status",
    "spent",
    "lost",
    "finished_at_ms",
    "finish_reason",
    "echoed_model",
    "input_tokens",
    "output_tokens",
    "reason",
    "message",
)

logger = logging.getLogger(__name__)


def settle_success(run: Run, reply: Reply) -> None:
    _end(run, RunStatus.SUCCEEDED, Spent.YES, reply.usage)
    run.finish_reason, run.echoed_model = reply.finish, reply.echoed_model
    _store_patiently(run, PATIENCE_SECONDS)


def settle_failure(
    run: Run, refusal: Refusal, *, cancelled: bool = False, patient: bool = True
) -> None:
    status = RunStatus.TIMED_OUT if refusal.reason is Reason.DEADLINE_EXCEEDED else RunStatus.FAILED
    usage = refusal.usage if isinstance(refusal, Failure) else None
    _end(run, RunStatus.CANCELLED if cancelled else status, refusal.spent or Spent.MAYBE, usage)
    run.reason, run.message = refusal.reason, refusal.message
    _store_patiently(run, PATIENCE_SECONDS if patient else 0)


def as_readers_see(run: Run) -> Run:
    """Show a run whose process has vanished as lost, whether or not that is recorded yet."""
    if run.status == RunStatus.RUNNING and run.deadline_at_ms + GRACE_MS <= now_ms():
        _end(run, RunStatus.FAILED, Spent.MAYBE, None)
        run.lost, run.finished_at_ms = True, run.deadline_at_ms + GRACE_MS
        run.reason = Reason.OUTCOME_UNKNOWN
        run.message = "The process that made the call never reported back. The model may have run."
    return run


def record_lost_runs(*, limit: int = 20) -> int:
    """Record what readers already see. Call with no transaction open."""
    overdue = Run.objects.filter(status=RunStatus.RUNNING, deadline_at_ms__lte=now_ms() - GRACE_MS)
    runs = list(overdue[:limit])
    for run in runs:
        _store(as_readers_see(run))
    return len(runs)


def _end(run: Run, status: RunStatus, spent: Spent, usage: Usage | None) -> None:
    run.status, run.spent, run.finished_at_ms = status, spent, now_ms()
    if usage:
        run.input_tokens, run.output_tokens = usage.input_tokens, usage.output_tokens


def _store_patiently(run: Run, patience_seconds: float) -> None:
    """Never raises a storage fault: the caller must still get the answer that was paid for."""
    give_up_at, pause_seconds = time.monotonic() + patience_seconds, 0.05
    while True:
        try:
            return _store(run)
        except StorageFault as fault:
            if time.monotonic() + pause_seconds > give_up_at:
                logger.warning("Request %s could not be settled. %s", run.request_id, fault.message)
                return None
        release_connection()
        time.sleep(pause_seconds)
        pause_seconds = min(2 * pause_seconds, 1)


def _store(run: Run) -> None:
    outcome = {field: getattr(run, field) for field in _OUTCOME_FIELDS}
    with durable_transaction():
        if Run.objects.filter(id=run.id, status=RunStatus.RUNNING).update(**outcome):
            finalization_receipt(run).save(force_insert=True)
