"""Disabling and enabling an identity, in every project at once."""

from django.db.models import F

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.models import Identity
from apps.access.roles import Permission
from qinglong.core.hints import suggest_in_project
from qinglong.core.identifiers import ID, IDENTITY_NAME, mention
from qinglong.core.refusals import invalid


def set_identity_active(*, caller: Caller, name: str, active: bool) -> None:
    operation = "identity.enable" if active else "identity.disable"
    action = Action(
        caller, operation, None, Permission.INSTALLATION_MANAGE, target=ID.or_none(name)
    )
    with action.changing() as decision:
        identity = find_identity(name)
        action.target = name
        if identity.id == decision.subject.id and not active:
            raise invalid("You cannot disable yourself: nobody could enable you again.")
        identity.is_active = active
        identity.save(update_fields=["is_active"])
        if not active:
            end_sessions(identity.id)


def end_sessions(identity_id: int) -> None:
    Identity.objects.filter(id=identity_id).update(session_version=F("session_version") + 1)


def find_identity(name: str) -> Identity:
    identity = Identity.objects.filter(name=IDENTITY_NAME.check(name, "name")).first()
    if identity is None:
        raise invalid(
            f"There is no identity called {mention(name)}.", hint=suggest_in_project("access list")
        )
    return identity
