"""Storing the sums of each day's runs, so that reports need not scan the runs.

A total covers a span of time within one local day. Totals are a cache: searching.py adds the runs
that they do not cover yet. Before a prune deletes runs, it makes their totals final.

A wrong clock can date a run into a span that already has totals. That shows in the id of its audit
row, which is higher than the totals' `through_row_id`. Provisional totals are then added up again.
Final ones cannot be, so readers add the missed runs, until the next prune totals those too.
"""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from django.db.models import F, Max, Min, QuerySet

from apps.access.models import Installation
from apps.audit.models import Outcome, SecurityAudit
from apps.prompts.execution.settlement import record_lost_runs
from apps.prompts.models import DayTotal, Run, RunStatus
from apps.prompts.spending.sums import Groups, Sums, sum_runs, sum_totals
from apps.prompts.spending.tallies import admitted_after_row
from qinglong.core.clock import MINUTE_MS, day_around, now_ms
from qinglong.core.concurrency import yield_to_other_requests
from qinglong.core.database import Lock, durable_transaction, lock_authority

# How many runs one step adds up. Fewer than the minimum are left until their day is over.
MAX_STEP_RUNS = 50_000
MIN_STEP_RUNS = 100
# How many steps a report takes before it reads. `ql3 audit seal` takes all.
STEPS_PER_READ = 40
# Longer than the longest timeout and its grace, so an older run has ended or is lost.
SETTLING_MS = 15 * MINUTE_MS
# How many audit rows a reader may have to check for runs that the totals miss.
MAX_CHECKED_ROWS = 1000

# What the runs of one total have in common. DayTotal and Run both have these columns.
DIMENSIONS = (
    "identity_id",
    "project_id",
    "generation_id",
    "package_name",
    "prompt_id",
    "provider",
    "model",
    "status",
    "reason",
    "is_test",
)


class Span(NamedTuple):
    starts_at_ms: int
    ends_at_ms: int

    @property
    def is_within_a_day(self) -> bool:
        return self.ends_at_ms <= day_around(self.starts_at_ms)[1]


class Mark(NamedTuple):
    """Totals hold the runs before this time whose audit rows go up to this one."""

    until_ms: int
    row_id: int


def totalled_until_ms() -> int:
    return _last_mark().until_ms


def final_mark(after_ms: int = 0) -> Mark:
    """How far the final totals go, if that is beyond `after_ms`."""
    final = DayTotal.objects.filter(is_final=True, ends_at_ms__gt=after_ms)
    return Mark(
        **final.aggregate(
            until_ms=Max("ends_at_ms", default=0), row_id=Max("through_row_id", default=0)
        )
    )


def missed_runs(final: Mark, since_ms: int = 0) -> QuerySet[Run]:
    """The runs that a wrong clock dated into a span whose totals were already final."""
    return _runs_in(Span(since_ms, final.until_ms)).filter(admitted_after_row(final.row_id))


def nth_admission_ms(span: Span, place: int = 0) -> int | None:
    """When the span's first run was admitted, or a later one, in any project."""
    run_id = _runs_in(span).order_by("id").values_list("id", flat=True)[place:].first()
    return Run.admission_ms_of(run_id) if run_id else None


def last_admission_ms(span: Span) -> int | None:
    run_id = _runs_in(span).order_by("id").values_list("id", flat=True).last()
    return Run.admission_ms_of(run_id) if run_id else None


def total_runs(*, max_steps: int | None = None) -> None:
    """Call with no transaction open, before reading totals.

    Afterwards no provisional total misses a run, and no lost run still looks open.
    """
    record_lost_runs(limit=None)
    for _ in itertools.islice(itertools.count(), max_steps):
        mark = _checked_mark()
        pending = Span(mark.until_ms, now_ms() - SETTLING_MS)
        if not _is_worth_totalling(pending):
            _advance_mark(mark)
            return
        _total_next_span(pending.ends_at_ms)
        yield_to_other_requests()


def forget_totals_of_another_zone() -> None:
    """After the time zone changes, a total may cross midnight, which reports by day cannot use."""
    spans = map(Span._make, _provisional().values_list(*Span._fields).distinct())
    if not all(span.is_within_a_day for span in spans):
        with _locked_transaction():
            _provisional().delete()


def finalize_totals(until_ms: int, *, cuts_ms: Iterable[int]) -> None:
    """Make the totals of all runs before `until_ms` final, so that those runs can be pruned.

    No span will reach across one of `cuts_ms`.
    """
    forget_totals_of_another_zone()
    for at_ms in sorted({until_ms, *(each for each in cuts_ms if each < until_ms)}):
        while not _finalize(at_ms):
            pass


def _finalize(until_ms: int) -> bool:
    """Take one step, and return whether all totals before `until_ms` are final."""
    final = final_mark()
    row_id = _settled_row_id(max(until_ms, final.until_ms))
    mark = _checked_mark()
    if nth_admission_ms(Span(mark.until_ms, until_ms)) is not None:
        _total_next_span(until_ms)
        return False
    across = _provisional().filter(starts_at_ms__lt=until_ms, ends_at_ms__gt=until_ms)
    if bounds := across.values_list(*Span._fields).first():
        halves = [Span(bounds[0], until_ms), Span(until_ms, bounds[1])]
        sums = {half: sum_runs(_runs_in(half), DIMENSIONS) for half in halves}
        with _locked_transaction():
            if _last_mark() == mark and across.delete()[0]:
                for half, groups in sums.items():
                    _store(half, groups, mark.row_id)
        return False
    missed = _totals_of_missed_runs(final, row_id)
    due = _provisional().filter(ends_at_ms__lte=until_ms)
    with _locked_transaction():
        has_changed = _last_mark() != mark or final_mark() != final or across.exists()
        if has_changed or (row_id < mark.row_id and due.exists()):
            return False
        DayTotal.objects.bulk_create(missed, batch_size=1000)
        due.update(is_final=True, through_row_id=row_id)
    return True


def _totals_of_missed_runs(final: Mark, row_id: int) -> list[DayTotal]:
    """By the minute, so that none reaches across the start of a budget's window."""
    runs = missed_runs(final).exclude(admitted_after_row(row_id))
    by_minute = runs.annotate(minute=F("admitted_at_ms") / MINUTE_MS * MINUTE_MS)
    return [
        _total(Span(minute, min(minute + MINUTE_MS, final.until_ms)), key, sums, row_id, final=True)
        for (minute, *key), sums in sum_runs(by_minute, ["minute", *DIMENSIONS]).items()
    ]


def _is_worth_totalling(pending: Span) -> bool:
    if (first_ms := nth_admission_ms(pending)) is None:
        return False
    day_is_over = day_around(first_ms)[1] <= pending.ends_at_ms
    return day_is_over or nth_admission_ms(pending, MIN_STEP_RUNS) is not None


def _total_next_span(until_ms: int) -> None:
    row_id = _settled_row_id(until_ms)
    mark = _checked_mark()
    if (first_ms := nth_admission_ms(Span(mark.until_ms, until_ms))) is None:
        return
    day = Span(*day_around(first_ms))
    span = Span(first_ms, min(until_ms, day.ends_at_ms))
    if (last_ms := nth_admission_ms(span, MAX_STEP_RUNS)) is not None:
        span = Span(first_ms, last_ms + 1)
    groups = sum_runs(_runs_in(span), DIMENSIONS)
    with _locked_transaction():
        if _last_mark() != mark:
            return  # Another process was quicker.
        # The day so far is merged with this, so that a day has few rows however often it is read.
        earlier = _provisional().filter(
            ends_at_ms=mark.until_ms, starts_at_ms__gte=day.starts_at_ms
        )
        for (starts_at_ms, *key), sums in sum_totals(
            earlier, ["starts_at_ms", *DIMENSIONS]
        ).items():
            span = Span(starts_at_ms, span.ends_at_ms)
            groups[tuple(key)] = groups[tuple(key)].plus(sums)
        earlier.delete()
        _store(span, groups, row_id)


def _last_mark() -> Mark:
    last = DayTotal.objects.order_by("ends_at_ms").values_list("ends_at_ms", "through_row_id")
    return Mark(*(last.last() or (0, 0)))


def _checked_mark() -> Mark:
    """Delete the provisional totals that miss a run, and return how far the others go."""
    while True:
        mark = _last_mark()
        late = SecurityAudit.objects.filter(
            id__gt=mark.row_id,
            operation_id="prompt.execute",
            outcome=Outcome.ALLOWED,
            occurred_at_ms__lt=mark.until_ms,
        )
        if not (_provisional().filter(ends_at_ms=mark.until_ms).exists() and late.exists()):
            return mark
        # A run's time is a little later than its audit row's, hence the margin.
        late = late.filter(occurred_at_ms__gte=final_mark().until_ms - MINUTE_MS)
        if (first_ms := late.aggregate(first=Min("occurred_at_ms"))["first"]) is None:
            return mark
        with _locked_transaction():
            _provisional().filter(ends_at_ms__gt=first_ms).delete()


def _advance_mark(mark: Mark) -> None:
    """Move the mark past the rows that were checked, so that no reader checks them again."""
    last = _provisional().filter(ends_at_ms=mark.until_ms)
    far_ahead = SecurityAudit.objects.filter(id__gt=mark.row_id + MAX_CHECKED_ROWS)
    if last.exists() and far_ahead.exists():
        row_id = _settled_row_id(mark.until_ms)
        if _checked_mark() == mark:
            with _locked_transaction():
                last.filter(through_row_id=mark.row_id).update(through_row_id=row_id)


def _settled_row_id(until_ms: int) -> int:
    """The last audit row up to which all have committed, and no run before `until_ms` is open."""
    with durable_transaction():
        # PostgreSQL commits rows out of order. This waits for the admissions under way.
        lock_authority(None, Lock.EXCLUSIVE)
        last_id: int = SecurityAudit.objects.aggregate(last=Max("id", default=0))["last"]
    record_lost_runs(limit=None)
    running = Run.objects.filter(status=RunStatus.RUNNING)
    events = [
        event_id
        for event_id, at_ms in running.values_list("audit_event_id", "admitted_at_ms")
        if at_ms < until_ms
    ]
    open_ids = SecurityAudit.objects.filter(event_id__in=events).values_list("id", flat=True)
    return min([last_id, *(each - 1 for each in open_ids)])


def _store(span: Span, groups: Groups, row_id: int) -> None:
    """Trim the span to its runs, so that a clock that is ahead cannot make it cover the future."""
    first_ms, last_ms = nth_admission_ms(span), last_admission_ms(span)
    if first_ms is not None and last_ms is not None:
        taken = Span(first_ms, last_ms + 1)
        totals = (_total(taken, key, sums, row_id) for key, sums in groups.items())
        DayTotal.objects.bulk_create(totals, batch_size=1000)


def _total(
    span: Span, key: Iterable[Any], sums: Sums, row_id: int, *, final: bool = False
) -> DayTotal:
    columns = span._asdict() | dict(zip(DIMENSIONS, key, strict=True)) | sums._asdict()
    return DayTotal(**columns, through_row_id=row_id, is_final=final)


def _provisional() -> QuerySet[DayTotal]:
    return DayTotal.objects.filter(is_final=False)


@contextmanager
def _locked_transaction() -> Iterator[None]:
    with durable_transaction():
        Installation.objects.select_for_update().get()
        yield


def _runs_in(span: Span) -> QuerySet[Run]:
    return Run.objects.filter(id__gte=Run.first_id_at(span[0]), id__lt=Run.first_id_at(span[1]))
