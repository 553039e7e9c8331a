"""Reading the audit trail."""

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.audit.models import SecurityAudit


def list_events(*, caller: Caller, project_id: str, limit: int) -> list[SecurityAudit]:
    with Action(caller, "audit.list", project_id, Permission.AUDIT_READ).reading() as decision:
        visible = SecurityAudit.objects.filter(project_id=project_id)
        if decision.subject.installation_owner:
            visible |= SecurityAudit.objects.filter(project_id=None)
        return list(visible.order_by("-id")[:limit])
