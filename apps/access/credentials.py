"""Issuing, listing and revoking tokens."""

from django.db.models import Q, QuerySet

from apps.access.bindings import check_not_above, find_binding, latest_bindings
from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.models import Credential, Pepper
from apps.access.policy import Decision
from apps.access.roles import Permission, Role
from apps.access.tokens import Token
from qinglong.core.clock import DAY_MS, now_ms
from qinglong.core.hints import suggest, suggest_in_project
from qinglong.core.identifiers import ID
from qinglong.core.keyrings import Keyring, KeyringFile
from qinglong.core.refusals import Reason, Refusal, invalid

MAX_LIFETIME_DAYS = 3650


def live_credentials() -> QuerySet[Credential]:
    unexpired = Q(expires_at_ms=None) | Q(expires_at_ms__gt=now_ms())
    return Credential.objects.filter(unexpired, revoked_at_ms=None, pepper__retired=False)


def issue_token(
    *, caller: Caller, project_id: str, name: str, lifetime_ms: int
) -> tuple[Credential, Token]:
    action = Action(
        caller, "credential.issue", project_id, Permission.POLICY_MANAGE, target=ID.or_none(name)
    )
    with action.changing() as decision:
        if not 0 < lifetime_ms <= MAX_LIFETIME_DAYS * DAY_MS:
            raise invalid(f"A token lives for more than 0s and at most {MAX_LIFETIME_DAYS}d.")
        binding = find_binding(project_id, name)
        action.target = name
        if binding.role is None:
            hint = suggest_in_project("access grant", name, "ROLE")
            raise invalid(f"The role of {name} has been revoked.", hint=hint)
        check_not_above(decision, binding.role)
        token = Token.generate()
        action.detail = f"credential={token.credential_id}"
        credential = store_credential(
            token,
            identity_id=binding.identity_id,
            issuer_id=decision.subject.id,
            ceiling=decision.role,
            project_id=project_id,
            expires_at_ms=now_ms() + lifetime_ms,
        )
    return credential, token


def store_credential(
    token: Token,
    *,
    identity_id: int,
    issuer_id: int,
    ceiling: Role,
    project_id: str | None,
    expires_at_ms: int | None,
) -> Credential:
    peppers = KeyringFile.PEPPERS.read()
    require_unretired(
        peppers, "This copy of the root would issue the token under a retired pepper."
    )
    return Credential.objects.create(
        id=token.credential_id,
        identity_id=identity_id,
        project_id=project_id,
        expires_at_ms=expires_at_ms,
        pepper_id=peppers.active,
        digest=token.digest(peppers, peppers.active),
        issuer_id=issuer_id,
        ceiling=ceiling,
        created_at_ms=now_ms(),
    )


def require_unretired(peppers: Keyring, message: str) -> None:
    """A stale copy of the root may still have a retired pepper as its active one."""
    if Pepper.objects.filter(number=peppers.active, retired=True).exists():
        raise Refusal(Reason.UNAVAILABLE, message, hint="Bring this copy of the root up to date.")


def list_credentials(*, caller: Caller, project_id: str) -> list[Credential]:
    action = Action(caller, "credential.list", project_id, Permission.AUDIT_READ)
    with action.reading() as decision:
        credentials = within_reach(decision, project_id)
        return list(
            credentials.select_related("identity", "issuer", "pepper").order_by("created_at_ms")
        )


def revoke_token(*, caller: Caller, project_id: str, credential_id: str) -> list[str]:
    if Token.parse(credential_id):
        raise invalid(
            "That is a whole token, not its id.",
            hint=suggest_in_project("access revoke-token --stdin"),
        )
    action = _revocation(caller, project_id, None)
    with action.changing() as decision:
        ID.check(credential_id, "token id")
        credentials = within_reach(decision, project_id).filter(id=credential_id)
        if not credentials.exists():
            message = f"Project {project_id} has no token with that id."
            raise invalid(message, hint=suggest_in_project("access tokens"))
        action.target = credential_id
        if credentials.filter(project=None).exists():
            message = "That is the root's own credential, which is replaced, not revoked."
            raise invalid(message, hint=suggest("access recover"))
        return _revoke(decision, project_id, credentials)


def revoke_tokens_of(*, caller: Caller, project_id: str, name: str) -> list[str]:
    action = _revocation(caller, project_id, ID.or_none(name))
    with action.changing() as decision:
        identity_id = find_binding(project_id, name).identity_id
        action.target = name
        credentials = Credential.objects.filter(project_id=project_id, identity_id=identity_id)
        return _revoke(decision, project_id, credentials)


def credential_state(credential: Credential) -> str:
    if credential.revoked_at_ms is not None or credential.pepper.retired:
        return "revoked"
    if credential.expires_at_ms is not None and credential.expires_at_ms <= now_ms():
        return "expired"
    return "active"


def _revocation(caller: Caller, project_id: str, target: str | None) -> Action:
    return Action(caller, "credential.revoke", project_id, Permission.POLICY_MANAGE, target=target)


def within_reach(decision: Decision, project_id: str) -> QuerySet[Credential]:
    reach = Q(project_id=project_id)
    if decision.subject.installation_owner:
        reach |= Q(project=None)
    return Credential.objects.filter(reach)


def _revoke(decision: Decision, project_id: str, credentials: QuerySet[Credential]) -> list[str]:
    holders = latest_bindings().filter(
        project_id=project_id, identity__in=credentials.values("identity")
    )
    for binding in holders:
        check_not_above(decision, binding.role)
    credentials.filter(revoked_at_ms=None).update(revoked_at_ms=now_ms())
    return sorted(credentials.values_list("id", flat=True))
