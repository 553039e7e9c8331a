"""Creating and archiving projects."""

from django.db.models import F

from apps.access.bindings import append_binding
from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.models import Project
from apps.access.operations import AddProject, ArchiveProject, ProjectState
from apps.access.roles import Permission, Role
from qinglong.core.identifiers import ID
from qinglong.core.refusals import invalid

FIRST_PROJECT = "default"


def add_project(caller: Caller, asked: AddProject) -> ProjectState:
    action = Action.of(caller, asked, Permission.INSTALLATION_MANAGE, target=ID.or_none(asked.id))
    with action.changing() as decision:
        if Project.objects.filter(id=asked.id).exists():
            raise invalid(f"Project {asked.id} already exists.")
        create_project(asked.id, owner_id=decision.subject.id)
    return ProjectState(asked.id, archived=False)


def create_project(project_id: str, *, owner_id: int) -> None:
    Project.objects.create(id=project_id)
    append_binding(project_id, owner_id, Role.OWNER, changed_by_id=owner_id)


def archive_project(caller: Caller, asked: ArchiveProject) -> ProjectState:
    with Action.of(caller, asked, Permission.PROJECT_MANAGE, target=asked.project_id).changing():
        Project.objects.filter(id=asked.project_id).update(archived=True, version=F("version") + 1)
    return ProjectState(asked.project_id, archived=True)
