"""The one sender behind `prompt execute`, batches and package tests.

It retries with backoff (--retry-for), resends once (--resend), adapts its concurrency to refusals,
and stops on a signal without breaking into a commit.
"""

import random
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import msgspec

from apps.cli.terminal import Signals, Spinner, Stopped
from apps.formats.content import Parameter
from apps.prompts.operations import Executed
from apps.prompts.requests import Interruptible, Request, Values
from qinglong.core.clock import SECOND_MS
from qinglong.core.refusals import TEMPORARY_REASONS, Reason, Refusal, Spent

MAX_CONCURRENCY = 64
MAX_BACKOFF_SECONDS = 30
# How often a wait checks whether a signal has come.
_POLL_SECONDS = 0.1

# A backend's `execute`.
Execute = Callable[[Request, Callable[[str], None], Interruptible, Callable[[str], None]], Executed]


def is_retryable(refusal: Refusal) -> bool:
    if refusal.reason is Reason.BUDGET_EXHAUSTED:
        return refusal.retry_after_seconds is not None
    if refusal.reason in (Reason.UNAVAILABLE, Reason.DEADLINE_EXCEEDED):
        return refusal.spent is Spent.NO
    return refusal.reason in TEMPORARY_REASONS


class RetryPolicy(NamedTuple):
    retry_for_ms: int = 0
    may_resend: bool = False
    should_retry: Callable[[Refusal], bool] = is_retryable


NO_RETRIES = RetryPolicy()


class Attempts:
    """The attempts at one request: what to send after a refusal, and when."""

    def __init__(self, request: Request, policy: RetryPolicy) -> None:
        # The request to send next, or the one sent last.
        self.request = request
        # The refusal that ended the first request, once it has been resent.
        self.resent_after: Refusal | None = None
        self._policy = policy
        self._reply_was_lost = False
        self._give_up_at: float | None = None
        self._backoff_seconds = 1.0

    def resend_after(self, refusal: Refusal) -> bool:
        """Move on to the second request, if this refusal allows one."""
        if not (self._policy.may_resend and refusal.can_resend) or self.request.resend_of:
            return False
        self.request, self.resent_after = self.request.as_resend(), refusal
        self._reply_was_lost = False
        return True

    def pause_after(self, refusal: Refusal) -> float | None:
        """Seconds to wait before the same id is sent again, or None to give up."""
        is_unavailable = refusal.reason is Reason.UNAVAILABLE
        self._reply_was_lost |= is_unavailable and refusal.spent is Spent.MAYBE
        if self._reply_was_lost and is_unavailable:
            refusal.spent = Spent.MAYBE  # An earlier attempt may have run, even if this did not.
            can_help = bool(self.request.keep_ms)  # Only a kept answer can be fetched again.
        elif self._reply_was_lost and refusal.reason is Reason.IN_PROGRESS:
            can_help = True  # The run in progress is our own earlier attempt.
        else:
            can_help = self._policy.should_retry(refusal)
        return self._next_backoff(refusal.retry_after_seconds or 0) if can_help else None

    def _next_backoff(self, retry_after_seconds: int) -> float | None:
        # The time counts from the first refusal, since reading a pipe may have taken hours.
        now = time.monotonic()
        self._give_up_at = self._give_up_at or now + self._policy.retry_for_ms / SECOND_MS
        if (seconds_left := self._give_up_at - now) <= retry_after_seconds:
            return None
        # Jitter, so that jobs which started in the same minute do not all retry together.
        backoff = self._backoff_seconds * random.uniform(0.75, 1)
        self._backoff_seconds = min(2 * self._backoff_seconds, MAX_BACKOFF_SECONDS)
        return max(retry_after_seconds, min(backoff, seconds_left))


class Halted(Exception):
    """The sender is stopping, so this request is not sent."""


class Sender(ExitStack):
    """While it is entered, it holds signals back, and any thread may `send`."""

    def __init__(self, concurrency: int = 1) -> None:
        super().__init__()
        self.signals, self.spinner = Signals(), Spinner()
        self._concurrency = concurrency
        # How many calls may be in flight. A refusal halves it, and answers slowly restore it.
        self._limit = float(concurrency)
        self._in_flight = 0
        self._resume_at = 0.0
        self._halted = False
        self._changed = threading.Condition()

    def __enter__(self) -> "Sender":
        self.enter_context(self.signals.held())
        self.callback(self.spinner.stop)
        return self

    @property
    def is_halted(self) -> bool:
        return self._halted or self.signals.received is not None

    @property
    def pause_left(self) -> float:
        return max(0, self._resume_at - time.monotonic())

    def halt(self) -> None:
        """Start no further call. Those in flight finish."""
        self._halted = True

    @contextmanager
    def send(
        self,
        attempts: Attempts,
        execute: Callable[[Request], Executed],
        on_retry: Callable[[Refusal], None] = lambda refusal: None,
    ) -> Iterator[Executed | Refusal]:
        """Yield the answer, or the refusal that is final.

        The block still holds the call's slot, so it can halt the sender before another call starts.
        """
        while True:
            outcome: Executed | Refusal
            with self._slot() as limit:
                try:
                    outcome = execute(attempts.request)
                except Refusal as refusal:
                    if attempts.resend_after(refusal) or self._back_off(refusal, attempts, limit):
                        on_retry(refusal)
                        continue
                    outcome = refusal
                else:
                    with self._changed:
                        self._limit = min(self._concurrency, self._limit + 1 / (4 * self._limit))
                yield outcome
                return

    def run_in_parallel(
        self,
        jobs: Iterable[Callable[[], None]],
        *,
        progress: Callable[[float], str],
        adopt_thread: Callable[[], None],
    ) -> None:
        """Run jobs that call `send`, until they are done or the sender is halted."""
        # Imported here, to keep it out of a single execution's start-up.
        from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

        pending: set[Future[None]] = set()

        def wait_until_at_most(count: int) -> None:
            while len(pending) > count:
                self.signals.raise_if_received()
                for future in wait(pending, _POLL_SECONDS, FIRST_COMPLETED).done:
                    pending.remove(future)
                    future.result()

        self.spinner.start(progress)
        with ThreadPoolExecutor(self._concurrency, initializer=adopt_thread) as pool:
            try:
                for job in jobs:
                    pending.add(pool.submit(self._run_job, job))
                    wait_until_at_most(self._concurrency)
                wait_until_at_most(0)
            except Stopped:
                self.spinner.say("Finishing the calls in flight. Ctrl-C abandons them.")
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            finally:
                self.halt()
        self.spinner.stop()

    def _run_job(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Halted:
            pass
        except BaseException:
            self.halt()
            raise

    @contextmanager
    def _slot(self) -> Iterator[int]:
        """Wait until a call may start. Yield the limit under which it started."""
        with self._changed:
            while not self.is_halted and (self.pause_left or self._in_flight >= int(self._limit)):
                self._changed.wait(_POLL_SECONDS)
            if self.is_halted:
                raise Halted
            self._in_flight += 1
            limit = int(self._limit)
        try:
            yield limit
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()

    def _back_off(self, refusal: Refusal, attempts: Attempts, limit_at_start: int) -> bool:
        """Slow every thread down, and return True, if the request should be tried again."""
        ran_alone = limit_at_start == self._in_flight == 1
        if refusal.reason is Reason.BUDGET_EXHAUSTED and not ran_alone:
            seconds: float | None = 0  # The other calls' reservations may have filled the budget.
        else:
            seconds = attempts.pause_after(refusal)
        if seconds is None:
            return False
        with self._changed:
            # From the limit at the start, so that calls refused together halve it only once.
            self._limit = min(self._limit, max(1, limit_at_start // 2))
            self._resume_at = max(self._resume_at, time.monotonic() + seconds)
        return True


def execute_from_shell(
    execute: Execute,
    request: Request,
    on_text: Callable[[str], None] | None = None,
    *,
    policy: RetryPolicy = NO_RETRIES,
) -> Executed:
    """Send one request from the main thread, where a signal also interrupts the call itself."""
    sender = Sender()
    signals, spinner = sender.signals, sender.spinner
    shown: list[str] = []

    def read_values(declared: Sequence[Parameter]) -> Values:
        with signals.interruptible():  # A pipe may never end.
            return request.values(lambda: declared)

    @contextmanager
    def waiting() -> Iterator[None]:
        spinner.start(lambda seconds: f"Waiting for the model ({seconds:.0f}s)")
        with signals.interruptible():
            yield

    def show(text: str, *, after: str) -> None:
        """`after` is what a stream showed before it broke. Its replay comes in one piece."""
        if on_text:
            spinner.stop()
            text = text.removeprefix(after) if text.startswith(after) else f"\n{text}"
            shown.append(text)
            on_text(text)

    def attempt(request: Request) -> Executed:
        return execute(request, partial(show, after="".join(shown)), waiting, spinner.say)

    def announce_retry(refusal: Refusal) -> None:
        spinner.say(refusal.message)
        if sender.pause_left:
            spinner.start(lambda seconds: f"Trying again in {sender.pause_left:.0f}s")

    attempts = Attempts(msgspec.structs.replace(request, parameters=read_values), policy)
    try:
        with sender, sender.send(attempts, attempt, announce_retry) as outcome:
            _mention_resend(outcome, attempts)
    except (Stopped, Halted):
        sys.exit(signals.exit_status)
    if isinstance(outcome, Refusal):
        raise outcome
    return outcome


def _mention_resend(outcome: Executed | Refusal, attempts: Attempts) -> None:
    """After a resend, the outcome tells of both requests, and offers no third."""
    if attempts.resent_after is None:
        return
    note = f"{attempts.resent_after.message} It was resent as {attempts.request.request_id}."
    if isinstance(outcome, Refusal):
        outcome.message = f"{note} {outcome.message}"
        if outcome.can_resend:
            outcome.can_resend, outcome.hint = False, "To try again, use a new request id."
    else:
        outcome.warning = f"{note} {outcome.warning}" if outcome.warning else note
