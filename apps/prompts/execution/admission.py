"""Admitting a step: one transaction that checks all authority again, and claims or keeps the id."""

import copy
import secrets
import uuid

import msgspec

from apps.access.feature import require_ai_active
from apps.access.guard import Action
from apps.access.policy import Denial
from apps.budgets.limits import quota_of
from apps.prompts.documents import EarlierStep
from apps.prompts.execution.planning import Plan, sample_key_of
from apps.prompts.execution.settlement import settle_failure
from apps.prompts.execution.statements import Terms, queue_terms_query, terms_from
from apps.prompts.models import Receipt, Run
from apps.prompts.spending.reserving import charge_reservation, check_budgets
from apps.prompts.spending.thresholds import BudgetStanding
from apps.providers.circuit_breaker import claim_probe
from apps.secrets.models import ProviderKey
from apps.secrets.provider_keys import require_usable
from qinglong.core.clock import now_ms
from qinglong.core.database import (
    Lock,
    UnconfirmedCommit,
    durable_transaction,
    lock_authority,
    lock_budget,
    unlock_before_flush,
)
from qinglong.core.refusals import Refusal, Spent
from qinglong.core.statements import LostRace, insert

_STEP_COLUMNS = (
    "provider",
    "model",
    "charged_tokens",
    "cost_micros",
    "earlier_steps_json",
    "left_out_bytes",
)


class Admitted(msgspec.Struct, frozen=True):
    run: Run
    plan: Plan
    key: ProviderKey
    terms: Terms
    standings: list[BudgetStanding]


def admit(action: Action, plan: Plan, *, attempt: int) -> Admitted:
    """LostRace means that another request took the id or the probe, or the package moved on."""
    admitted = None
    try:
        with durable_transaction():
            admitted = _admit(action, plan, attempt)
    except UnconfirmedCommit as doubt:
        # No call will be made. If the claim did commit, saying so frees its id.
        if admitted:
            doubt.spent = Spent.NO
            settle_failure(admitted.run, doubt, admitted.terms.price, patient=False)
        raise
    return admitted


def admit_next_step(action: Action, run: Run, plan: Plan, failure: Refusal) -> Admitted:
    """One commit ends the step that failed and begins the next, so the id is never free."""
    moved = copy.copy(run)
    ended = EarlierStep(run.provider, run.model, failure.reason, failure.message, now_ms())
    steps = [*run.earlier_steps, ended]
    moved.earlier_steps_json = msgspec.json.encode(steps).decode()
    moved.provider, moved.model = plan.choice
    moved.left_out_bytes = plan.left_out_bytes
    with durable_transaction():
        terms, key = _check_authority(action, plan)
        action.detail = f"step={len(steps) + 1} model={plan.choice}"
        action.record_allowed("next_step")
        charge_reservation(moved, plan.call.upper_bound(), terms.price)
        # Before the run's row, since whoever adds up a tally takes them in that order.
        lock_budget(run.project_id)
        columns = {name: getattr(moved, name) for name in _STEP_COLUMNS}
        if not Run.objects.filter(id=run.id, finished_at_ms=None).update(**columns):
            raise LostRace
        standings = _reserve(moved, plan, terms)
        unlock_before_flush(run)
    for name, value in columns.items():
        setattr(run, name, value)
    return Admitted(run, plan, key, terms, standings)


def _admit(action: Action, plan: Plan, attempt: int) -> Admitted:
    terms, key = _check_authority(action, plan)
    run = _new_run(plan, attempt, action.decision.subject.id, action.record_allowed().event_id)
    run.is_embedding = plan.prompt.is_embedding
    charge_reservation(run, plan.call.upper_bound(), terms.price)
    insert(run, is_claim=True)
    insert(Receipt.of_admission(run))
    if standings := _reserve(run, plan, terms):
        run.is_under_budget = True
        unlock_before_flush(run)
    return Admitted(run, plan, key, terms, standings)


def _check_authority(action: Action, plan: Plan) -> tuple[Terms, ProviderKey]:
    target, provider = plan.request.target, plan.call.provider
    lock_authority(target.project_id, Lock.SHARED)
    terms_query = queue_terms_query(plan, action.decision.subject.id)
    planned_under = action.decision.fence
    decision = action.decide()
    if decision.fence != planned_under:
        message = "Your access changed while the request was being planned."
        raise Denial("authorization_fence_conflict", message, hint="Send the request again.")
    require_ai_active(decision)
    if (terms := terms_from(terms_query)) is None:
        raise LostRace
    key = require_usable(
        terms.provider_key,
        project_id=target.project_id,
        provider=provider.name,
        origin=provider.origin,
    )
    if plan.probe and not claim_probe(plan.probe, until_ms=now_ms() + plan.request.timeout_ms):
        raise LostRace
    return terms, key


def _reserve(run: Run, plan: Plan, terms: Terms) -> list[BudgetStanding]:
    return check_budgets(run, plan.policy, [*terms.budgets, *quota_of(run.project_id, plan.policy)])


def _new_run(plan: Plan, attempt: int, identity_id: int, audit_event_id: uuid.UUID) -> Run:
    admitted_at_ms = now_ms()
    return Run(
        id=uuid.UUID(int=Run.first_id_at(admitted_at_ms).int + secrets.randbits(80)),
        project_id=plan.request.target.project_id,
        request_id=plan.request.request_id,
        attempt=attempt,
        identity_id=identity_id,
        user_hash=plan.request.user_hash,
        audit_event_id=audit_event_id,
        trace_id=plan.request.trace_id,
        is_test=plan.request.is_test,
        canary_move_id=plan.generation.canary_move_id,
        sample_key=sample_key_of(plan),
        generation=plan.generation.as_row(),
        package_name=plan.request.target.package_name,
        prompt_id=plan.request.target.prompt_id,
        provider=plan.call.provider.name,
        model=plan.call.model,
        left_out_bytes=plan.left_out_bytes,
        digest_key_id=plan.digest_key_id,
        request_digest=plan.request_digest,
        retry_digest=plan.retry_digest,
        plan_digest=plan.digest,
        admitted_at_ms=admitted_at_ms,
        deadline_at_ms=admitted_at_ms + plan.request.timeout_ms,
    )
