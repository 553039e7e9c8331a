"""The catalog: which prompts a package offers, and nothing of what they say."""

import msgspec

from apps.access.callers import Caller, Door
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.packages.models import Head, State
from apps.packages.publications import Published, read_current
from qinglong.core.identifiers import PACKAGE_NAME


# These three are a closed schema: never add a field.
class CatalogParameter(msgspec.Struct, frozen=True):
    name: str
    description: str | None
    required: bool


class CatalogPrompt(msgspec.Struct, frozen=True):
    id: str
    name: str
    description: str | None
    parameters: list[CatalogParameter]


class Catalog(msgspec.Struct, frozen=True, rename="camel"):
    project_id: str
    package_name: str
    found: bool
    publication_state: State | None
    prompts: list[CatalogPrompt]


def read_catalog(*, caller: Caller, project_id: str, package_name: str) -> Catalog:
    with _action(caller, project_id, package_name).reading():
        published = read_current(project_id, PACKAGE_NAME.check(package_name, "package name"))
    if published is None:
        return Catalog(project_id, package_name, False, None, [])
    return catalog_of(published)


def read_catalogs(*, caller: Caller, project_id: str) -> list[Catalog]:
    """The catalog of each package that is active."""
    with _action(caller, project_id, None).reading():
        heads = Head.objects.filter(project_id=project_id, publication__state=State.ACTIVE)
        names = heads.order_by("package_name").values_list("package_name", flat=True)
        return [catalog_of(found) for name in names if (found := read_current(project_id, name))]


def catalog_of(published: Published) -> Catalog:
    prompts = [
        CatalogPrompt(
            prompt.id,
            prompt.name,
            prompt.description,
            [
                CatalogParameter(each.name, each.description, each.required)
                for each in sorted(prompt.parameters, key=lambda p: (p.name.lower(), p.name))
            ],
        )
        for prompt in sorted(published.package.prompts, key=lambda prompt: prompt.id)
    ]
    return Catalog(published.project_id, published.package.name, True, published.state, prompts)


def _action(caller: Caller, project_id: str, package_name: str | None) -> Action:
    # QingLong names the operation after the door.
    operation = "prompt.read" if caller.door is Door.HTTP else "prompt.inspect"
    return Action(
        caller,
        operation,
        project_id,
        Permission.MODEL_INVOKE,
        target=PACKAGE_NAME.or_none(package_name or ""),
        local_users_only=True,
    )
