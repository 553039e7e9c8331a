"""The catalog: which prompts a package offers, and nothing of what they say."""

import msgspec

from apps.access.callers import Caller, Door
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.packages.models import State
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


def catalog_action(caller: Caller, project_id: str, package_name: str) -> Action:
    # QingLong names the operation after the door.
    operation = "prompt.read" if caller.door is Door.HTTP else "prompt.inspect"
    return Action(
        caller,
        operation,
        project_id,
        Permission.MODEL_INVOKE,
        target=package_name,
        local_users_only=True,
    )


def read_catalog(*, caller: Caller, project_id: str, package_name: str) -> Catalog:
    with catalog_action(caller, project_id, package_name).reading():
        published = read_current(project_id, PACKAGE_NAME.check(package_name, "package name"))
    if published is None:
        return Catalog(project_id, package_name, False, None, [])
    return catalog_of(published)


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
