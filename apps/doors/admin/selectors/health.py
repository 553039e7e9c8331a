"""Whether anything is wrong: activity, refusals, tokens that expire, and the last seal."""

from collections import Counter

import msgspec

from apps.access.callers import Caller
from apps.access.credentials import live_credentials
from apps.access.models import Credential
from apps.audit.models import Outcome, SecurityAudit
from apps.audit.sealing import is_authentic, last_seal
from apps.audit.searching import NO_PROJECT, REFUSED, Filter, newest_rows
from apps.audit.verifying import has_valid_mac
from apps.doors.admin.selectors.activity import Activity, read_activity
from apps.review.seals import INTACT
from apps.review.trail import Review, read_listing
from qinglong.core.clock import DAY_MS, now_ms
from qinglong.core.keyrings import KeyringFile

DAYS = 30
EXPIRING_DAYS = 14
STALE_SEAL_MS = 2 * DAY_MS
SHOWN_ROWS = 8


class SealState(msgspec.Struct):
    sealed_at_ms: int | None = None
    is_stale: bool = False
    verified_at_ms: int | None = None
    is_broken: bool = False
    # These span projects, so they are for installation owners.
    total_rows: int | None = None
    finding: str | None = None


class Health(msgspec.Struct, frozen=True):
    days: range
    activity: Activity
    refusals: Counter[int]
    latest_refusals: list[SecurityAudit]
    expiring: list[Credential]
    seal: SealState


def read_health(*, caller: Caller, project_id: str | None) -> Health:
    review = Review(caller, "audit.overview", project_id)
    with review.reading() as projects:
        today = now_ms() // DAY_MS
        days = range(today - DAYS + 1, today + 1)
        activity = read_activity(projects, DAYS)
        latest_refusals = read_listing(projects, Filter(outcome=REFUSED), None, SHOWN_ROWS).rows
        return Health(
            days,
            activity,
            activity.refusals,
            latest_refusals,
            _expiring_tokens(projects),
            _seal_state(in_full=review.by_installation_owner),
        )


def _expiring_tokens(projects: list[str]) -> list[Credential]:
    soon = live_credentials().filter(
        project_id__in=projects, expires_at_ms__lte=now_ms() + EXPIRING_DAYS * DAY_MS
    )
    return list(soon.select_related("identity").defer("digest").order_by("expires_at_ms"))


def _seal_state(*, in_full: bool) -> SealState:
    keyring, state = KeyringFile.AUDIT.read(), SealState()
    verifications = Filter(operation_id="audit.verify", outcome=Outcome.ALLOWED)
    for row in newest_rows([NO_PROJECT], verifications, limit=1):
        state.verified_at_ms = row.occurred_at_ms
        if not has_valid_mac(row, keyring):
            state.finding = f"Row {row.id} does not match its MAC."
        elif row.detail != INTACT:
            state.finding = row.detail
    if seal := last_seal():
        state.sealed_at_ms, state.total_rows = seal.sealed_at_ms, seal.total_rows
        state.is_stale = seal.sealed_at_ms < now_ms() - STALE_SEAL_MS
        if not is_authentic(seal, keyring):
            state.finding = f"Checkpoint {seal.number} does not match its MAC."
    state.is_broken = state.finding is not None
    if not in_full:
        state.total_rows = state.finding = None
    return state
