"""The one list of problems, which `doctor`, the admin's overview and the metrics all read.

To add a kind: name it in `Kind`, yield it from a function in `FINDERS`, and give it a headline in
apps/admin/problems.py. Callers check the permission.
"""

from collections.abc import Callable, Collection, Iterator
from enum import StrEnum
from functools import cached_property
from typing import Any

import msgspec
from django.db.models import Exists, OuterRef

from apps.access.bindings import latest_bindings
from apps.access.credentials import live_credentials
from apps.access.models import Identity, Project
from apps.audit.facts import found_intact
from apps.audit.models import Outcome, SecurityAudit
from apps.audit.sealing import is_authentic, last_seal
from apps.audit.searching import NO_PROJECT, Filter, newest_rows
from apps.audit.verifying import has_valid_mac
from apps.budgets.limits import audited_name, quota_of, window_around
from apps.budgets.models import Budget
from apps.budgets.operations import Window
from apps.prompts.models import Run
from apps.prompts.readiness import Obstacle, Readiness, prompts_in_use
from apps.prompts.spending.reserving import BudgetRefusal
from apps.prompts.spending.thresholds import (
    budgets_that_refused,
    count_users_past_warning,
    current_standings,
    overrun_of,
)
from apps.prompts.status import lost_runs
from apps.providers.circuit_breaker import outages_in
from apps.providers.manifest import read_manifest
from apps.providers.models import Price
from apps.providers.routing import Choice
from apps.quality.canaries import recent_stops
from apps.releases.reviewing import summary_of, waiting_requests
from qinglong.core.clock import DAY_MS, format_time, now_ms
from qinglong.core.concurrency import in_turns
from qinglong.core.keyrings import KeyringFile
from qinglong.core.refusals import Reason, Refusal
from qinglong.core.storage_faults import StorageFault
from qinglong.core.terminal import pasteable

TOKEN_NOTICE_DAYS = 14
STALE_SEAL_DAYS = 7
OLD_PRICE_DAYS = 90
STOPPED_CANARY_DAYS = 7


class Kind(StrEnum):
    BUDGET_WARNING = "budget_warning"
    BUDGET_REFUSING = "budget_refusing"
    USERS_PAST_WARNING = "users_past_warning"
    PROMPT_CANNOT_RUN = "prompt_cannot_run"
    FALLBACK_SKIPPED = "fallback_skipped"
    MODEL_FAILING = "model_failing"
    MODEL_RESTING = "model_resting"
    PRICES_OLD = "prices_old"
    CANARY_STOPPED = "canary_stopped"
    REQUEST_WAITING = "request_waiting"
    TOKEN_EXPIRING = "token_expiring"
    RUN_LOST = "run_lost"
    SEAL_STALE = "seal_stale"
    TRAIL_BROKEN = "trail_broken"
    CHECK_FAILED = "check_failed"


class Problem(msgspec.Struct, frozen=True, kw_only=True):
    """It may be sent to a chat room, so no part of it holds content or a secret."""

    kind: Kind
    # None for the installation as a whole.
    project_id: str | None = None
    # What tells it from others of its kind. It must not change while the problem lasts.
    subject: tuple[str | int | None, ...] = ()
    # One sentence, which the admin replaces with its translated headline.
    summary: str
    # The cause, where another part of the program has put that into words.
    detail: str = ""
    fix: str
    # For the admin's headline and link. A name that ends in _at_ms is shown as a time.
    facts: dict[str, Any] = {}
    # It may well be meant, or pass by itself, so it does not fail `doctor`.
    is_note: bool = False
    # It comes and goes in ordinary use, so `doctor --notify` does not send it.
    is_routine: bool = False

    @property
    def key(self) -> str:
        parts = (self.kind, self.project_id, *self.subject)
        return ":".join("" if each is None else str(each) for each in parts)

    @property
    def message(self) -> str:
        return f"{self.summary} {self.detail}".rstrip()


Problems = Iterator[Problem]


class Survey:
    """One look at some projects, or with None at all. It holds what several finders need."""

    def __init__(self, project_ids: Collection[str] | None = None) -> None:
        self._project_ids = project_ids

    def covers(self, project_id: str) -> bool:
        return self._project_ids is None or project_id in self._project_ids

    @cached_property
    def projects(self) -> list[str]:
        """Those that are not archived."""
        active = Project.objects.filter(archived=False).order_by("id")
        return list(filter(self.covers, active.values_list("id", flat=True)))

    @cached_property
    def readiness(self) -> dict[str, tuple[list[Obstacle], set[Choice]]]:
        """For each project, what stops its prompts, and the models that they use."""
        found = {}
        for project_id in in_turns(self.projects):
            readiness = Readiness(project_id, prompts_in_use(project_id))
            found[project_id] = readiness.obstacles(), readiness.choices
        return found


def find_problems(project_ids: Collection[str] | None = None) -> list[Problem]:
    """Of those projects or of all, and of the installation. Notes come last."""
    survey, found = Survey(project_ids), list[Problem]()
    for check, find in FINDERS.items():
        try:
            found.extend(find(survey))
        except StorageFault:
            raise
        except Refusal as refusal:  # Such as a damaged manifest, which must not hide the rest.
            found.append(
                Problem(
                    kind=Kind.CHECK_FAILED,
                    subject=(check,),
                    summary=f"The {check} check could not be made.",
                    detail=refusal.message,
                    fix="ql3 doctor",
                    facts={"check": check},
                )
            )
    return sorted(found, key=lambda problem: problem.is_note)


def last_verification() -> SecurityAudit | None:
    verifications = Filter(operation_id="audit.verify", outcome=Outcome.ALLOWED)
    return next(iter(newest_rows([NO_PROJECT], verifications, limit=1)), None)


def _budgets(survey: Survey) -> Problems:
    manifest, at_ms = read_manifest(), now_ms()
    stored = Budget.objects.filter(project_id__in=survey.projects).select_related("caller")
    quotas = (quota for each in survey.projects for quota in quota_of(each, manifest.policy(each)))
    # A budget per minute is a rate limit, whose window is over before anybody could act.
    budgets = [each for each in [*stored.order_by("id"), *quotas] if each.window != Window.MINUTE]
    standings = current_standings(budgets, at_ms)
    passed = [
        (each, overrun) for each in standings if (overrun := overrun_of(each.budget, each.used))
    ]
    callers = Identity.objects.in_bulk({each.scope.caller_id for each, _ in passed})
    for (budget, scope, _used), overrun in passed:
        ceilings = budget.ceilings()
        if budget.per_caller:
            ceilings.caller = callers[scope.caller_id].name
        whose = ", for the requests that name no user" if budget.per_user else ""
        yield Problem(
            kind=Kind.BUDGET_WARNING,
            project_id=budget.project_id,
            subject=(audited_name(budget), scope.caller_id, scope.starts_at_ms),
            summary=f"The budget per {ceilings.scope} in project {budget.project_id} is past its "
            f"warning at {budget.warn_at_percent}%{whose}: {overrun.figures}. "
            f"It resets at {format_time(scope.ends_at_ms)}.",
            fix=_budget_fix(budget),
            facts={"budget": ceilings, "percent": overrun.percent},
        )
    for budget in budgets_that_refused(budgets, at_ms):
        starts_at_ms, ends_at_ms = window_around(budget.window, at_ms)
        yield Problem(
            kind=Kind.BUDGET_REFUSING,
            project_id=budget.project_id,
            subject=(audited_name(budget), starts_at_ms),
            summary=f"The budget per {budget.ceilings().scope} in project {budget.project_id} "
            f"has refused calls for lack of room. It resets at {format_time(ends_at_ms)}.",
            fix=_budget_fix(budget),
            facts={"budget": budget.ceilings()},
        )
    for budget in budgets:
        if budget.per_user and (count := count_users_past_warning(budget, at_ms)):
            yield Problem(
                kind=Kind.USERS_PAST_WARNING,
                project_id=budget.project_id,
                subject=(audited_name(budget), window_around(budget.window, at_ms)[0]),
                summary=f"End users past the warning of the budget per {budget.ceilings().scope} "
                f"in project {budget.project_id}: {count}.",
                fix=_budget_fix(budget),
                facts={"budget": budget.ceilings(), "count": count},
                is_note=True,
                is_routine=True,
            )


def _budget_fix(budget: Budget) -> str:
    where = "with ql3 budget set" if budget.pk else "in the manifest"
    show = ["ql3", "budget", "show", "--window", budget.window, "--project", budget.project_id]
    return f"Raise it {where}, or see what used it: {pasteable(*show)}"


def _prompts(survey: Survey) -> Problems:
    for obstacles, _choices in survey.readiness.values():
        yield from (_obstacle(each) for each in obstacles if not each.fallback)


def _fallbacks(survey: Survey) -> Problems:
    for project_id, (obstacles, choices) in survey.readiness.items():
        yield from (_obstacle(each) for each in obstacles if each.fallback)
        yield from _outages(project_id, choices)


def _obstacle(obstacle: Obstacle) -> Problem:
    refusal = obstacle.refusal
    if refusal.reason in (Reason.PROVIDER_NOT_CONFIGURED, Reason.BUDGET_EXHAUSTED):
        # `doctor` has a check for a missing key, and a budget of 0 calls is deliberate.
        is_fault = False
    elif isinstance(refusal, BudgetRefusal) and obstacle.prompts:
        is_fault = True
    else:
        # A prompt may leave it to its callers to name a model or a limit that the policy allows.
        is_fault = obstacle.fallback is not None
    return Problem(
        kind=Kind.FALLBACK_SKIPPED if obstacle.fallback else Kind.PROMPT_CANNOT_RUN,
        project_id=obstacle.project_id,
        subject=(obstacle.model, obstacle.caller, refusal.reason),
        summary=obstacle.summary,
        detail=refusal.message,
        fix=obstacle.fix,
        facts={"model": obstacle.model, "prompts": obstacle.prompts, "caller": obstacle.caller},
        is_note=not is_fault,
    )


def _outages(project_id: str, in_use: set[Choice]) -> Problems:
    for choice, outage in sorted(outages_in(project_id).items()):
        # A rest counts until the model answers, and so also while a probe is due.
        if choice not in in_use or not (outage.fault or outage.rest_ms):
            continue
        words = [choice.provider, "--model", choice.model, "--project", project_id]
        check = pasteable("ql3", "provider", "check", *words)
        if outage.fault:
            yield Problem(
                kind=Kind.MODEL_FAILING,
                project_id=project_id,
                subject=(str(choice),),
                summary=f"Model {choice} has answered no run of project {project_id} since it "
                f"failed at {format_time(outage.fault_at_ms or 0)}.",
                detail=outage.fault,
                fix=outage.fault_fix or check,
                facts={"model": str(choice), "failed_at_ms": outage.fault_at_ms},
            )
        else:
            yield Problem(
                kind=Kind.MODEL_RESTING,
                project_id=project_id,
                subject=(str(choice),),
                summary=f"Model {choice} keeps failing in project {project_id}, so its calls go "
                "to a fallback.",
                fix=check,
                facts={"model": str(choice)},
                is_note=True,
            )


def _prices(survey: Survey) -> Problems:
    before_ms = now_ms() - OLD_PRICE_DAYS * DAY_MS
    old = Price.objects.filter(imported_from__isnull=False, set_at_ms__lt=before_ms)
    if models := sorted(f"{each.provider}/{each.model}" for each in old):
        yield Problem(
            kind=Kind.PRICES_OLD,
            summary=f"Some prices were imported over {OLD_PRICE_DAYS} days ago.",
            detail=f"They are those of {', '.join(models)}.",
            fix="Upgrade the package genai-prices, and then: ql3 provider prices --import",
            facts={"days": OLD_PRICE_DAYS},
            is_note=True,
        )


def _approvals(survey: Survey) -> Problems:
    for row in waiting_requests(survey.projects):
        name = row.package_name
        yield Problem(
            kind=Kind.REQUEST_WAITING,
            project_id=row.project_id,
            subject=(name, row.number),
            summary=f"Request {row.number} of package {name} in project {row.project_id} "
            f"waits for approval. {row.asked_by.name} asks to {summary_of(row).terms}.",
            fix=pasteable("ql3", "package", "review", name, "--project", row.project_id),
            facts={"package": name, "number": row.number, "name": row.asked_by.name},
            is_note=True,
        )


def _canaries(survey: Survey) -> Problems:
    for end in recent_stops(survey.projects, since_ms=now_ms() - STOPPED_CANARY_DAYS * DAY_MS):
        generation = end.generation
        project_id, name, number = generation.project_id, generation.package_name, generation.number
        yield Problem(
            kind=Kind.CANARY_STOPPED,
            project_id=project_id,
            subject=(name, end.id),
            summary=f"The guard ended the canary of {name} in project {project_id}.",
            detail=f"Generation {number} was worse: {end.shortfall}.",
            fix=pasteable("ql3", "package", "compare", name, "--project", project_id),
            facts={"name": name},
            is_note=True,  # Its callers are safe again.
        )


def _tokens(survey: Survey) -> Problems:
    soon_ms = now_ms() + TOKEN_NOTICE_DAYS * DAY_MS
    same_holder = {"identity_id": OuterRef("identity_id"), "project_id": OuterRef("project_id")}
    expiring = live_credentials().filter(
        Exists(latest_bindings().filter(role__isnull=False, **same_holder)),
        ~Exists(live_credentials().filter(expires_at_ms__gt=soon_ms, **same_holder)),
        expires_at_ms__lte=soon_ms,
        identity__is_active=True,
        project_id__in=survey.projects,
    )
    rows = expiring.order_by("expires_at_ms").values_list(
        "id", "identity__name", "project_id", "expires_at_ms"
    )
    for token_id, name, project_id, expires_at_ms in rows:
        yield Problem(
            kind=Kind.TOKEN_EXPIRING,
            project_id=project_id,
            subject=(token_id,),
            summary=f"Token {token_id} of {name} in project {project_id} "
            f"expires at {format_time(expires_at_ms or 0)}.",
            fix=pasteable("ql3", "access", "issue-token", "--project", project_id, "--", name),
            facts={"token": token_id, "name": name, "expires_at_ms": expires_at_ms},
        )


def _runs(survey: Survey) -> Problems:
    for run in sorted(Run.objects.filter(lost_runs()), key=lambda run: run.id):
        if survey.covers(run.project_id):
            yield Problem(
                kind=Kind.RUN_LOST,
                project_id=run.project_id,
                subject=(run.id.hex,),
                summary=f"Request {run.request_id} to {run.target} in project {run.project_id} "
                "lost its process. The model may have run, so its id stays taken.",
                fix="ql3 doctor --record-lost",
                facts={"request_id": run.request_id},
            )


def _seal(survey: Survey) -> Problems:
    keyring, seal, verification = KeyringFile.AUDIT.read(), last_seal(), last_verification()
    damage = None
    if seal and not is_authentic(seal, keyring):
        damage = f"Checkpoint {seal.number} does not match its MAC."
    elif verification and not has_valid_mac(verification, keyring):
        damage = f"Row {verification.id} does not match its MAC."
    elif verification and not found_intact(verification):
        damage = verification.detail or ""
    if damage is not None:
        summary = "The audit trail is not intact."
        yield Problem(
            kind=Kind.TRAIL_BROKEN, summary=summary, detail=damage, fix="ql3 audit verify"
        )
    unsealed = SecurityAudit.objects.filter(id__gt=seal.last_row_id if seal else 0)
    since_ms = unsealed.order_by("id").values_list("occurred_at_ms", flat=True).first()
    if since_ms is not None and since_ms < now_ms() - STALE_SEAL_DAYS * DAY_MS:
        yield Problem(
            kind=Kind.SEAL_STALE,
            summary=f"Audit rows since {format_time(since_ms)} are not sealed.",
            fix="ql3 audit seal",
            facts={"oldest_at_ms": since_ms},
        )


# Each is a check of `doctor`, under this name. A scrape runs them too, so they only read, and
# their cost does not grow with the history.
FINDERS: dict[str, Callable[[Survey], Problems]] = {
    "budgets": _budgets,
    "prompts": _prompts,
    "fallbacks": _fallbacks,
    "prices": _prices,
    "canaries": _canaries,
    "approvals": _approvals,
    "tokens": _tokens,
    "runs": _runs,
    "seal": _seal,
}
