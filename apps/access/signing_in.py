"""Accepting an invitation, and signing in to the admin and out of it. Needs the server extra.

The code is checked before the password, and works once. So a stranger can neither try passwords
nor make a worker hash them.
"""

from collections.abc import Callable
from typing import TypeVar

from django.contrib.auth.hashers import check_password, make_password
from django_otp.oath import TOTP
from gevent import get_hub

from apps.access.callers import Caller
from apps.access.identities import end_sessions
from apps.access.invitations import find_invitation, totp_seed
from apps.access.models import Enrolment, Identity
from apps.access.throttle import Allowance
from apps.audit.models import Outcome, SecurityAudit
from apps.audit.recording import record
from qinglong.core.database import durable_transaction, release_connection
from qinglong.core.refusals import invalid

T = TypeVar("T")

SIGN_IN = "admin.sign_in"

# Each name has its own, and unknown names share one, so that no flood hides another's failures.
_failure_rows = Allowance(burst=50, per_minute=5)


def accept_invitation(*, caller: Caller, secret: str, password: str, code: str) -> Identity:
    used_up = invalid("This invitation has been used or replaced, or has expired.")
    if (enrolment := find_invitation(secret)) is None:
        raise used_up
    if (step := _step_of(enrolment, code)) is None:
        raise invalid("That is not the app's code. Check the phone's clock, and try the next one.")
    identity = enrolment.identity
    identity.password = _beside_the_worker(lambda: make_password(password))
    still_open = Enrolment.objects.filter(
        identity=identity, invitation_digest=enrolment.invitation_digest
    )
    with durable_transaction():
        # The identity's row first, as `invite` has it, so that the two cannot deadlock.
        identity.save(update_fields=["password"])
        if not still_open.update(invitation_digest=None, last_step=step):
            raise used_up
        _record_allowed(caller, "admin.enrol", identity, "invitation")
        _record_allowed(caller, SIGN_IN, identity, "invitation")
    return identity


def sign_in(*, caller: Caller, name: str, password: str, code: str) -> Identity | None:
    """The identity, if both factors are right. Only the audit row says what was wrong."""
    enrolment = Enrolment.objects.select_related("identity").filter(identity__name=name).first()
    if enrolment is None or enrolment.invitation_digest is not None:
        cause = "not_enrolled"
    elif not enrolment.identity.is_active:
        cause = "identity_disabled"
    elif not _take_code(enrolment, code):
        cause = "code_wrong"
    elif not _beside_the_worker(lambda: check_password(password, enrolment.identity.password)):
        cause = "password_wrong"
    else:
        with durable_transaction():
            _record_allowed(caller, SIGN_IN, enrolment.identity, "multi_factor")
        return enrolment.identity
    record_failed_sign_in(caller=caller, name=name, cause=cause)
    return None


def sign_out(*, caller: Caller, identity: Identity) -> None:
    """In every browser, so that a copy of the cookie ends too."""
    with durable_transaction():
        end_sessions(identity.id)
        _record_allowed(caller, "admin.sign_out", identity, "own_session")


def record_failed_sign_in(*, caller: Caller, name: str, cause: str) -> None:
    # An unknown name is not kept: it may be a password, typed into the wrong field.
    known = Identity.objects.filter(name=name).values_list("name", flat=True).first()
    if _failure_rows.take(known or ""):
        with durable_transaction():
            record(_row(caller, SIGN_IN, Outcome.AUTHENTICATION_REJECTED, cause, known))


def _take_code(enrolment: Enrolment, code: str) -> bool:
    if (step := _step_of(enrolment, code)) is None:
        return False
    unused = Enrolment.objects.filter(
        pk=enrolment.pk, seed_salt=enrolment.seed_salt, last_step__lt=step
    )
    with durable_transaction():
        return bool(unused.update(last_step=step))


def _step_of(enrolment: Enrolment, code: str) -> int | None:
    digits = "".join(code.split())
    if not (len(digits) == 6 and digits.isdecimal()):
        return None
    totp = TOTP(totp_seed(enrolment))
    totp.time = totp.time  # Stops its clock, so that the step below is the one that matched.
    matches = totp.verify(int(digits), tolerance=1, min_t=enrolment.last_step + 1)
    return int(totp.t()) if matches else None


def _beside_the_worker(hash_password: Callable[[], T]) -> T:
    """Hashing is slow on purpose. On a real thread, it holds up no other request."""
    release_connection()
    result: T = get_hub().threadpool.apply(hash_password)
    return result


def _record_allowed(caller: Caller, operation: str, identity: Identity, reason: str) -> None:
    row = _row(caller, operation, Outcome.ALLOWED, reason, identity.name)
    row.subject_type, row.subject_id = identity.type, identity.name
    row.authentication_id = f"{caller.door}:{identity.id}"
    record(row)


def _row(
    caller: Caller, operation: str, outcome: Outcome, reason: str, name: str | None
) -> SecurityAudit:
    return SecurityAudit(
        request_id=caller.request_id,
        operation_id=operation,
        outcome=outcome,
        reasons=reason,
        target=name,
        source_address=caller.source_address,
    )
