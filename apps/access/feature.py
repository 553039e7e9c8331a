"""The AI feature head: one switch that stops every execution, and leaves the catalog open."""

from django.db.models import F

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.models import Installation
from apps.access.policy import Decision
from apps.access.roles import Permission
from qinglong.core.hints import suggest
from qinglong.core.refusals import Reason, Refusal


def read_feature(*, caller: Caller, project_id: str) -> Installation:
    with Action(caller, "feature.read", project_id, Permission.RUN_READ, target="ai").reading():
        return Installation.objects.get()


def set_feature(*, caller: Caller, active: bool, suspend_tokens: bool = False) -> Installation:
    operation = "feature.activate" if active else "feature.deactivate"
    with Action(caller, operation, None, Permission.INSTALLATION_MANAGE, target="ai").changing():
        Installation.objects.update(ai_active=active, ai_version=F("ai_version") + 1)
        if active or suspend_tokens:
            Installation.objects.update(tokens_suspended=not active)
        return Installation.objects.get()


def require_ai_active(decision: Decision) -> None:
    if not decision.ai_active:
        raise Refusal(
            Reason.AI_INACTIVE, "The AI feature is off.", hint=suggest("feature activate")
        )
