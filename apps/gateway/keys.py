"""Setting and revoking a project's key for a provider."""

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.models import Project
from apps.access.roles import Permission
from apps.gateway.editing import (
    allow_provider,
    as_target,
    declared_provider,
    editing_manifest,
    policy_to_edit,
)
from apps.secrets.provider_keys import erase_keys, store_key
from qinglong.core.hints import suggest_in_project
from qinglong.core.identifiers import SLASHED_ID
from qinglong.core.refusals import Reason, Refusal


def set_key(*, caller: Caller, project_id: str | None, name: str, key: str | None) -> list[str]:
    """Set the key in one project, or with none in all that are open. Returns their ids."""
    action = _action(caller, "provider.key.set", project_id, name)
    with editing_manifest(action) as manifest:
        provider = declared_provider(manifest, name)
        open_projects = Project.objects.filter(archived=False).order_by("id")
        project_ids = [project_id] if project_id else [project.id for project in open_projects]
        for each in project_ids:
            allow_provider(policy_to_edit(manifest, each), provider)
            store_key(project_id=each, provider=name, origin=provider.origin, key=key)
    return project_ids


def revoke_key(*, caller: Caller, project_id: str | None, name: str) -> None:
    """Touches only the database, so it works on every replica at once, and on a read-only root."""
    action = _action(caller, "provider.key.revoke", project_id, name)
    with action.changing():
        if not erase_keys(provider=SLASHED_ID.or_none(name) or "", project_id=project_id):
            message = "There is no key to revoke for a provider of that name."
            raise Refusal(
                Reason.PROVIDER_NOT_CONFIGURED, message, hint=suggest_in_project("provider list")
            )
        action.target = name


def _action(caller: Caller, operation: str, project_id: str | None, name: str) -> Action:
    needs = Permission.INSTALLATION_MANAGE if project_id is None else Permission.SECRET_MANAGE
    return Action(caller, operation, project_id, needs, target=as_target(name))
