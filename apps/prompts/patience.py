"""How long a command waits before it sends a request id again."""

import random
import time

from qinglong.core.clock import SECOND_MS
from qinglong.core.refusals import TEMPORARY_REASONS, Reason, Refusal, Spent

LONGEST_PAUSE_SECONDS = 30


class Patience:
    def __init__(self, duration_ms: int) -> None:
        self._duration_seconds = duration_ms / SECOND_MS
        self._give_up_at: float | None = None
        self._pause_seconds = 1.0

    def pause_after(self, refusal: Refusal) -> float | None:
        """In seconds. None if waiting cannot help in the time that is left."""
        if not may_pass(refusal):
            return None
        # From the first refusal, since reading a pipe may have taken hours.
        self._give_up_at = self._give_up_at or time.monotonic() + self._duration_seconds
        left, asked_for = self._give_up_at - time.monotonic(), refusal.retry_after_seconds or 0
        if left <= asked_for:
            return None
        # Uneven, so that the jobs of one minute do not all come back together.
        own = self._pause_seconds * random.uniform(0.75, 1)
        self._pause_seconds = min(2 * self._pause_seconds, LONGEST_PAUSE_SECONDS)
        return max(asked_for, min(own, left))


def may_pass(refusal: Refusal) -> bool:
    if refusal.reason is Reason.BUDGET_EXHAUSTED:
        return refusal.retry_after_seconds is not None
    if refusal.reason in (Reason.UNAVAILABLE, Reason.DEADLINE_EXCEEDED):
        return refusal.spent is Spent.NO
    return refusal.reason in TEMPORARY_REASONS
