"""Packages and provider bindings as a reviewer sees them: no template, and no key."""

from typing import Any

from django.db.models import Q

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.packages.publications import find_publication
from apps.secrets.models import ProviderBinding
from qinglong.core.identifiers import PACKAGE_NAME


def generation_to_withdraw(*, caller: Caller, project_id: str, name: str) -> int:
    action = Action(
        caller,
        "package.history",
        project_id,
        Permission.PACKAGE_MANAGE,
        target=PACKAGE_NAME.or_none(name),
    )
    with action.reading():
        return find_publication(project_id, name).generation


def list_provider_bindings(*, caller: Caller, project_id: str) -> list[Any]:
    with Action(caller, "provider.list", project_id, Permission.AUDIT_READ).reading():
        bindings = ProviderBinding.objects.filter(project_id=project_id).order_by("provider")
        shown = ("provider", "origin", "updated_at_ms")
        return list(bindings.values(*shown, is_revoked=Q(ciphertext__isnull=True)))
