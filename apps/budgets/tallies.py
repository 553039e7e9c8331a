"""Counting what a window has used: its tally of settled runs, plus the open runs' reservations.

Every settling adds to whichever tallies exist, so a tally is right whether or not a budget still
needs it. A missing one is added up from the runs, once.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Count, Q, QuerySet, Sum, Value
from django.db.models.functions import Concat

from apps.budgets.limits import Use
from apps.budgets.models import Tally
from apps.budgets.statements import add_to_tallies, read_use
from apps.prompts.models import Forgiveness, Run, RunStatus
from qinglong.core.clock import HOUR_MS
from qinglong.core.refusals import Spent

TOTALS = {
    "calls": Count("*"),
    "tokens": Sum("charged_tokens", default=0),
    "cost": Sum("cost_micros", default=0),
}


class Scope(NamedTuple):
    caller_id: int
    starts_at_ms: int
    ends_at_ms: int

    def covers(self, caller_id: int, at_ms: int) -> bool:
        whose = self.caller_id in (Tally.WHOLE_PROJECT, caller_id)
        return whose and self.starts_at_ms <= at_ms < self.ends_at_ms


def current_use(run: Run, scopes: set[Scope]) -> dict[Scope, Use]:
    """The use of each scope, `run` included. Hold the project's budget lock."""
    settled, open_runs = _read(run)
    if missing := scopes - settled.keys():
        _add_up(run, missing)
        settled, open_runs = _read(run)
    used = {scope: settled[scope] for scope in scopes}
    for caller_id, admitted_at_ms, reserved in open_runs:
        for scope in scopes:
            if scope.covers(caller_id, admitted_at_ms):
                used[scope] = used[scope].plus(reserved)
    return used


def add_settled(run: Run) -> None:
    """Call in the settling transaction, after the run's own row has been updated."""
    if run.spent != Spent.NO:
        add_to_tallies(run)


def charged_runs(
    project_id: str, starts_at_ms: int, ends_at_ms: int, *, after_id: UUID | None = None
) -> QuerySet[Run]:
    first_id = max(Run.first_id_at(starts_at_ms), UUID(int=after_id.int + 1 if after_id else 0))
    runs = Run.objects.filter(id__gte=first_id, id__lt=Run.first_id_at(ends_at_ms))
    return of_project(runs, project_id).exclude(spent=Spent.NO)


def forgiven_runs(project_id: str, starts_at_ms: int, ends_at_ms: int) -> QuerySet[Run]:
    ids = Forgiveness.objects.filter(
        run_id__gte=Run.first_id_at(starts_at_ms), run_id__lt=Run.first_id_at(ends_at_ms)
    )
    return of_project(Run.objects.filter(id__in=ids.values("run_id")), project_id)


def use_from(totals: Mapping[str, Any]) -> Use:
    return Use(*(int(totals[name]) for name in TOTALS))


def of_project(runs: QuerySet[Run], project_id: str) -> QuerySet[Run]:
    """The Concat keeps a planner off the index of all the runs that the project has ever had."""
    return runs.alias(owner=Concat("project_id", Value(""))).filter(owner=project_id)


def _read(run: Run) -> tuple[dict[Scope, Use], list[tuple[int, int, Use]]]:
    settled, open_runs = {}, []
    for caller_id, at_ms, ends_at_ms, *totals in read_use(run):
        use = Use(*map(int, totals))
        if ends_at_ms:
            settled[Scope(caller_id, at_ms, ends_at_ms)] = use
        else:
            open_runs.append((caller_id, at_ms, use))
    return settled, open_runs


def _add_up(run: Run, scopes: set[Scope]) -> None:
    # With the open runs locked, each settling either ended before the sum or will find the tally.
    open_runs = of_project(Run.objects.filter(status=RunStatus.RUNNING), run.project_id)
    list(open_runs.order_by("deadline_at_ms", "id").select_for_update().values_list("id"))
    tallies = Tally.objects.filter(project_id=run.project_id)
    tallies.filter(ends_at_ms__lt=run.admitted_at_ms - HOUR_MS).delete()
    for scope in scopes:
        window = (run.project_id, scope.starts_at_ms, scope.ends_at_ms)
        whose = Q() if scope.caller_id == Tally.WHOLE_PROJECT else Q(identity_id=scope.caller_id)
        settled = charged_runs(*window).filter(whose).exclude(status=RunStatus.RUNNING)
        charged = use_from(settled.aggregate(**TOTALS))
        forgiven = use_from(forgiven_runs(*window).filter(whose).aggregate(**TOTALS))
        use = charged.plus(Use(0, -forgiven.tokens, -forgiven.cost_micros))
        tallies.create(project_id=run.project_id, **scope._asdict(), **use._asdict())
