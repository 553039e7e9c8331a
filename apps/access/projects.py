"""Creating and archiving projects."""

from django.db.models import F

from apps.access.bindings import append_binding
from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.models import Project
from apps.access.roles import Permission, Role
from qinglong.core.identifiers import ID
from qinglong.core.refusals import invalid


def add_project(*, caller: Caller, project_id: str) -> None:
    action = Action(
        caller,
        "project.create",
        None,
        Permission.INSTALLATION_MANAGE,
        target=ID.or_none(project_id),
    )
    with action.changing() as decision:
        if Project.objects.filter(id=ID.check(project_id, "project id")).exists():
            raise invalid(f"Project {project_id} already exists.")
        create_project(project_id, owner_id=decision.subject.id)


def create_project(project_id: str, *, owner_id: int) -> None:
    Project.objects.create(id=project_id)
    append_binding(project_id, owner_id, Role.OWNER, changed_by_id=owner_id)


def archive_project(*, caller: Caller, project_id: str) -> None:
    action = Action(
        caller, "project.archive", project_id, Permission.PROJECT_MANAGE, target=project_id
    )
    with action.changing():
        Project.objects.filter(id=project_id).update(archived=True, version=F("version") + 1)
