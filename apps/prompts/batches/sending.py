"""Sending a batch's items, from several threads, and deciding when to wait or to stop."""

from collections.abc import Callable
from contextlib import nullcontext, suppress

from apps.gateway.causes import fails_every_call
from apps.prompts.batches.items import Item
from apps.prompts.batches.pace import Halted, Pace
from apps.prompts.batches.results import ItemError, Outcome, Results
from apps.prompts.batches.summary import Summary
from apps.prompts.operations import Executed, ReadRun, RunFacts
from apps.prompts.options import ExecutingBackend
from apps.prompts.patience import Patience, may_pass
from apps.prompts.requests import Request, Values
from qinglong.core.hints import project_to_name
from qinglong.core.refusals import Reason, Refusal, Spent

# After so many ids in a row are used up with no answer, the rest would be too.
MAX_UNANSWERED_IN_A_ROW = 10

_FAILS_EVERY_ITEM = {
    Reason.AUTHENTICATION_REQUIRED,
    Reason.FORBIDDEN,
    Reason.PACKAGE_NOT_FOUND,
    Reason.PROMPT_NOT_FOUND,
    Reason.PACKAGE_WITHDRAWN,
    Reason.BUDGET_EXHAUSTED,
    Reason.PROVIDER_NOT_CONFIGURED,
    Reason.AI_INACTIVE,
    Reason.UNAVAILABLE,
}
# For an id that only this batch knows, these mean that a sender of it was killed.
_SENT_BEFORE = {Reason.IN_PROGRESS, Reason.REQUEST_CONFLICT}


class Sender:
    def __init__(
        self,
        backend: ExecutingBackend,
        request_for: Callable[[str, Values], Request],
        results: Results,
        summary: Summary,
        *,
        concurrency: int,
        retry_for_ms: int,
    ) -> None:
        self.pace = Pace(concurrency)
        self.stopped_by: Refusal | None = None
        self._backend, self._request_for = backend, request_for
        self._results, self._summary = results, summary
        self._retry_for_ms = retry_for_ms
        self._unanswered_in_a_row = 0

    def send(self, item: Item, request_id: str, earlier: Outcome | None) -> None:
        """`earlier` is what an earlier run of the batch wrote for this id."""
        try:
            if isinstance(item.values, Refusal):
                self._record_failure(item, request_id, item.values)
            else:
                self._send_patiently(item, self._request_for(request_id, item.values), earlier)
        except Halted:
            pass
        except Refusal as refusal:
            self._stop(refusal)  # The output cannot be written.
        except BaseException:
            self.pace.halt()
            raise
        finally:
            self._backend.finish_thread()

    def _send_patiently(self, item: Item, request: Request, earlier: Outcome | None) -> None:
        patience = Patience(self._retry_for_ms)
        while True:
            with self.pace.turn() as limit:
                try:
                    executed = self._backend.execute(request, lambda text: None, nullcontext)
                except Refusal as refusal:
                    if (seconds := self._pause_after(refusal, patience, limit)) is not None:
                        self.pace.slow_down(limit, seconds)
                        continue
                    self._stop_if_hopeless(refusal)
                    return self._record_refusal(item, request, refusal, earlier)
                self._unanswered_in_a_row = 0
                self.pace.speed_up()
                return self._record_answer(item, executed)

    def _pause_after(self, refusal: Refusal, patience: Patience, limit: int) -> float | None:
        if refusal.reason is Reason.IN_PROGRESS:
            return None
        if refusal.reason is Reason.BUDGET_EXHAUSTED and (limit > 1 or self.pace.in_flight > 1):
            return 0  # The other calls' reservations may be what fills the budget.
        return patience.pause_after(refusal)

    def _stop_if_hopeless(self, refusal: Refusal) -> None:
        reason, is_unspent = refusal.reason, refusal.spent in (None, Spent.NO)
        blames_the_size = str(refusal.hint).startswith("Send less")
        if not is_unspent and reason not in _SENT_BEFORE:
            self._unanswered_in_a_row += 1
        if (
            reason in _FAILS_EVERY_ITEM
            or (may_pass(refusal) and reason is not Reason.IN_PROGRESS)
            or (reason is Reason.POLICY_REJECTED and is_unspent and not blames_the_size)
            or (reason is Reason.PROVIDER_REJECTED and fails_every_call(refusal.message))
            or self._unanswered_in_a_row >= MAX_UNANSWERED_IN_A_ROW
        ):
            self._stop(refusal)

    def _stop(self, refusal: Refusal) -> None:
        self.stopped_by = self.stopped_by or refusal
        self.pace.halt()

    def _record_answer(self, item: Item, executed: Executed) -> None:
        if (answer := executed.result) is None:
            message = "It was answered, and the batch was killed before it wrote that down."
            lost = Refusal(Reason.OUTPUT_NOT_FOUND, message, spent=Spent.YES)
            return self._record_failure(item, executed.request_id, lost)
        outcome = Outcome(
            item.name,
            executed.request_id,
            text=answer.text,
            tool_calls=answer.tool_calls or None,
            finish_reason=answer.finish_reason,
            provider=answer.provider,
            model=answer.model,
            usage=answer.usage,
            warning=executed.warning or None,
        )
        self._results.add(outcome)
        is_new = executed.status != "existing"
        return self._summary.count(outcome, is_new=is_new, run=executed.run if is_new else None)

    def _record_refusal(
        self, item: Item, request: Request, refusal: Refusal, earlier: Outcome | None
    ) -> None:
        """A refusal's `spent` speaks for this request alone, and an earlier one may have paid."""
        was_paid = earlier and earlier.error and earlier.error.spent is not Spent.NO
        if refusal.reason in _SENT_BEFORE or (was_paid and refusal.spent in (None, Spent.NO)):
            message = "The batch broke off while this call was in flight. The model may have run."
            lost = Refusal(Reason.IN_PROGRESS, message, spent=Spent.MAYBE)
            return self._record_failure(item, request.request_id, lost)
        run = None
        if refusal.spent in (Spent.YES, Spent.MAYBE) and not was_paid:
            target = request.target
            asked = ReadRun(
                target=str(target), request_id=request.request_id, project_id=target.project_id
            )
            with suppress(Refusal):
                run = self._backend.perform(asked).run
        return self._record_failure(item, request.request_id, refusal, run)

    def _record_failure(
        self, item: Item, request_id: str, refusal: Refusal, run: RunFacts | None = None
    ) -> None:
        hint = refusal.hint_text(project_to_name(self._backend.project_id))
        if refusal.spent in (Spent.YES, Spent.MAYBE) and "new request id" in (hint or ""):
            hint = None  # A batch makes its own ids. Its summary says what to do.
        error = ItemError(refusal.reason, refusal.message, refusal.spent or Spent.NO, hint)
        outcome = Outcome(item.name, request_id, error=error)
        self._results.add(outcome)
        self._summary.count(outcome, run=run)
