"""Looking up what became of a request id."""

from django.db.models import Q

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.prompts.models import GRACE_MS, Run, RunStatus
from apps.prompts.requests import Target
from qinglong.core.clock import now_ms
from qinglong.core.identifiers import SLASHED_ID
from qinglong.core.refusals import Reason, Refusal


def read_status(*, caller: Caller, target: Target, request_id: str) -> Run | None:
    action = Action(
        caller,
        "prompt.execution.read",
        target.project_id,
        Permission.RUN_READ,
        target=target.or_none(),
        local_users_only=True,
    )
    with action.reading():
        run = find_run(target, request_id)
        action.detail = f"request={request_id}"
    return run


def find_run(target: Target, request_id: str) -> Run | None:
    target.check()
    run = latest_attempt(target.project_id, SLASHED_ID.check(request_id, "request id"))
    return run if run and run.target == str(target) else None


def latest_attempt(project_id: str, request_id: str) -> Run | None:
    run = (
        Run.objects.filter(project_id=project_id, request_id=request_id).order_by("attempt").last()
    )
    return run and as_readers_see(run)


def as_readers_see(run: Run) -> Run:
    """Show a run whose process has vanished as lost, whether or not that is recorded yet."""
    if run.status == RunStatus.RUNNING and is_overdue(run.deadline_at_ms):
        run.status, run.lost = RunStatus.FAILED, True
        run.finished_at_ms = run.deadline_at_ms + GRACE_MS
        run.reason = Reason.OUTCOME_UNKNOWN
        run.message = "The process that made the call never reported back. The model may have run."
    return run


def lost_runs() -> Q:
    """The runs that `as_readers_see` shows as lost."""
    return Q(status=RunStatus.RUNNING, deadline_at_ms__lte=now_ms() - GRACE_MS)


def is_overdue(deadline_at_ms: int) -> bool:
    return deadline_at_ms + GRACE_MS <= now_ms()


def execution_not_found(target: Target, request_id: str) -> Refusal:
    return Refusal(Reason.EXECUTION_NOT_FOUND, f"{target} has no execution {request_id}.")
