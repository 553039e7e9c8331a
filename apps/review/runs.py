"""Listing and adding up runs."""

import re
import uuid
from collections import Counter
from collections.abc import Callable
from typing import Any

from django.db.models import Case, Count, F, Q, QuerySet, Sum, Value, When

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.policy import Decision
from apps.access.roles import Permission
from apps.budgets.tallies import of_project
from apps.prompts.models import ESTIMATED, UNPRICED, Run, RunStatus
from apps.prompts.status import failed_runs, lost_runs, mark_lost_if_overdue
from apps.review.filters import time_range
from apps.review.operations import (
    ListedRun,
    ListRuns,
    RunGroup,
    RunQuery,
    Runs,
    RunSummary,
    SummarizeRuns,
)
from qinglong.core.clock import DAY_MS, format_time
from qinglong.core.operations import first_page
from qinglong.core.refusals import Reason, invalid

# For each grouping, its columns and how they make a key.
_GROUPINGS: dict[str, tuple[list[str], Callable[..., str]]] = {
    "prompt": (["package_name", "prompt_id"], "{}/{}".format),
    "caller": (["identity__name"], str),
    "model": (["provider", "model"], "{}/{}".format),
    "generation": (["package_name", "publication__generation"], "{}@{}".format),
    "day": (["day"], lambda day: format_time(day * DAY_MS).partition("T")[0]),
}
_ANSWERED = Q(status=RunStatus.SUCCEEDED)


def list_runs(caller: Caller, asked: ListRuns) -> Runs:
    with Action.of(caller, asked, Permission.RUN_READ).reading() as decision:
        runs = _matching(asked, decision).order_by("-id")
        if asked.after is not None:
            if not re.fullmatch(r"[0-9a-f]{32}", asked.after):
                raise invalid("`after` must be the `next` of an earlier page.")
            runs = runs.filter(id__lt=uuid.UUID(asked.after))
        runs = runs.select_related("identity", "publication").defer("publication__document")
        page, next_id = first_page(runs[: asked.limit + 1], asked.limit, lambda run: run.id.hex)
    return Runs([_listed(mark_lost_if_overdue(run)) for run in page], next=next_id)


def summarize_runs(caller: Caller, asked: SummarizeRuns) -> RunSummary:
    columns, key_of = _GROUPINGS[asked.by]
    with Action.of(caller, asked, Permission.RUN_READ).reading() as decision:
        runs = _matching(asked, decision).annotate(
            day=F("admitted_at_ms") / DAY_MS,
            why=Case(When(lost_runs(), then=Value(Reason.OUTCOME_UNKNOWN.value)), default="reason"),
        )
        sums = runs.values(*columns, "why").annotate(
            runs=Count("id"),
            answered=Count("id", filter=_ANSWERED),
            answer_ms=Sum(F("finished_at_ms") - F("admitted_at_ms"), filter=_ANSWERED, default=0),
            tokens=Sum("charged_tokens", default=0),
            cost=Sum("cost_micros", default=0),
            estimated=Count("id", filter=ESTIMATED),
            unpriced=Count("id", filter=UNPRICED),
        )
        rows_by_key: dict[str, list[dict[str, Any]]] = {}
        for row in sums.order_by(*columns):
            rows_by_key.setdefault(key_of(*(row[name] for name in columns)), []).append(row)
    return RunSummary([_group(key, rows) for key, rows in rows_by_key.items()])


def _matching(asked: RunQuery[Any], decision: Decision) -> QuerySet[Run]:
    runs = of_project(Run.objects.all(), asked.project_id)
    if Permission.AUDIT_READ not in decision.role.permissions:
        runs = runs.filter(identity_id=decision.subject.id)
    if decision.reach.only:
        runs = runs.filter(Q(*map(_of_target, decision.reach.only), _connector=Q.OR))
    since_ms, until_ms = time_range(asked.since, asked.until)
    if since_ms is not None:
        runs = runs.filter(id__gte=Run.first_id_at(max(since_ms, 0)))
    if until_ms is not None:
        runs = runs.filter(id__lt=Run.first_id_at(max(until_ms, 0)))
    if asked.failed:
        runs = runs.filter(failed_runs())
    if asked.caller is not None:
        runs = runs.filter(identity__name=asked.caller)
    return runs.filter(_of_target(asked.target)) if asked.target else runs


def _of_target(name: str) -> Q:
    package_name, _, prompt_id = name.partition("/")
    return Q(package_name=package_name) & (Q(prompt_id=prompt_id) if prompt_id else Q())


def _listed(run: Run) -> ListedRun:
    ended_at_ms = None if run.lost else run.finished_at_ms
    return ListedRun(
        request_id=run.request_id,
        attempt=run.attempt,
        admitted_at=format_time(run.admitted_at_ms),
        took_ms=ended_at_ms and ended_at_ms - run.admitted_at_ms,
        target=run.target,
        generation=run.publication.generation,
        caller=run.identity.name,
        status=run.status,
        reason=run.reason,
        message=run.message,
        spent=run.spent,
        provider=run.provider,
        model=run.model,
        earlier_steps=run.earlier_steps,
        input_tokens=run.input_tokens,
        output_tokens=run.output_tokens,
        cost_micros=run.cost_micros,
        estimated=run.estimated,
    )


def _group(key: str, rows: list[dict[str, Any]]) -> RunGroup:
    """From one row for each reason."""

    def total(name: str) -> int:
        return int(sum(row[name] for row in rows))

    reasons = Counter({row["why"]: row["runs"] for row in rows if row["why"]})
    return RunGroup(
        key=key,
        runs=total("runs"),
        failed=reasons.total(),
        reasons=dict(reasons.most_common()),
        mean_ms=total("answer_ms") // total("answered") if total("answered") else None,
        tokens=total("tokens"),
        cost_micros=total("cost"),
        estimated=total("estimated"),
        unpriced=total("unpriced"),
    )
