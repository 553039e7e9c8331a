"""Members, their role history and their tokens."""

from typing import Any

import msgspec
from django.core.paginator import Page
from django.db.models import QuerySet

from apps.access.bindings import find_binding, latest_bindings
from apps.access.callers import Caller
from apps.access.credentials import within_reach
from apps.access.guard import Action
from apps.access.models import Credential, RoleBinding
from apps.access.policy import Decision, Denial
from apps.access.roles import ALLOWED_WHEN_ARCHIVED, Permission, Role
from apps.doors.admin.selectors.paging import PAGE_ROWS, read_page
from qinglong.core.identifiers import ID, IDENTITY_NAME
from qinglong.core.refusals import invalid


class History(msgspec.Struct, frozen=True):
    """Both newest first. They are empty for somebody who never had a role in the project."""

    bindings: list[RoleBinding]
    tokens: list[Credential]


def reviewable_projects(caller: Caller) -> dict[str, frozenset[Permission]]:
    """The caller's own permissions, in each project where those include audit.read."""
    roles = [role for role in Role if Permission.AUDIT_READ in role.permissions]
    bindings = latest_bindings().filter(identity=caller.identity_id, role__in=roles)
    held = bindings.order_by("project_id").values_list("project_id", "role", "project__archived")
    return {
        project_id: Role(str(role)).permissions
        & (ALLOWED_WHEN_ARCHIVED if archived else frozenset(Permission))
        for project_id, role, archived in held
    }


def require_reviewer(caller: Caller, project_id: str | None) -> None:
    if project_id is None:
        raise Denial("permission_missing", "You hold audit.read in no project.")
    Action(caller, "admin.open", project_id, Permission.AUDIT_READ).authorize()


def page_of_members(*, caller: Caller, project_id: str, number: int) -> "Page[Any]":
    with Action(caller, "role.list", project_id, Permission.AUDIT_READ).reading():
        members = latest_bindings().filter(project_id=project_id)
        return read_page(_with_names(members).order_by("identity__name"), number)


def read_history(*, caller: Caller, project_id: str, name: str) -> History:
    action = Action(
        caller, "role.history", project_id, Permission.AUDIT_READ, target=ID.or_none(name)
    )
    with action.reading() as decision:
        IDENTITY_NAME.check(name, "name")
        bindings = RoleBinding.objects.filter(project_id=project_id, identity__name=name)
        tokens = _tokens(decision, project_id).filter(identity__name=name)
        return History(list(_with_names(bindings).order_by("-version")), list(tokens[:PAGE_ROWS]))


def page_of_tokens(
    *, caller: Caller, project_id: str, credential_id: str, number: int
) -> "Page[Any]":
    with Action(caller, "credential.list", project_id, Permission.AUDIT_READ).reading() as decision:
        tokens = _tokens(decision, project_id)
        if credential_id:
            tokens = tokens.filter(id=ID.check(credential_id, "token id"))
        return read_page(tokens, number)


def token_to_revoke(*, caller: Caller, project_id: str, credential_id: str) -> Credential:
    action = Action(caller, "credential.read", project_id, Permission.POLICY_MANAGE)
    with action.reading() as decision:
        token = _tokens(decision, project_id).filter(id=ID.check(credential_id, "token id")).first()
        if token is None:
            raise invalid(f"Project {project_id} has no such token.")
        action.target = token.id
    return token


def role_to_change(*, caller: Caller, project_id: str, name: str) -> tuple[RoleBinding, list[Role]]:
    """The latest binding, and the roles that the caller may grant."""
    action = Action(
        caller, "role.read", project_id, Permission.POLICY_MANAGE, target=ID.or_none(name)
    )
    with action.reading() as decision:
        return find_binding(project_id, name), list(filter(decision.role.covers, Role))


def _with_names(bindings: QuerySet[RoleBinding]) -> QuerySet[RoleBinding]:
    return bindings.select_related("identity", "changed_by")


def _tokens(decision: Decision, project_id: str) -> QuerySet[Credential]:
    tokens = within_reach(decision, project_id).select_related("identity", "issuer", "pepper")
    return tokens.defer("digest").order_by("-created_at_ms", "id")
