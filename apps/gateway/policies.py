"""Reading and changing what one project may ask of its providers."""

from typing import Any

import msgspec

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.gateway.editing import as_target, declared_provider, editing_manifest, policy_to_edit
from apps.gateway.manifest import Manifest, Policy, Provider, read_manifest
from apps.gateway.routing import choose, project_policy
from apps.secrets.models import ProviderBinding
from qinglong.core.documents import convert
from qinglong.core.hints import suggest_in_project
from qinglong.core.identifiers import MODEL_NAME
from qinglong.core.refusals import invalid


class Listed(msgspec.Struct, frozen=True):
    provider: Provider
    key_state: str
    is_default: bool


def list_providers(*, caller: Caller, project_id: str) -> list[Listed]:
    action = Action(caller, "provider.list", project_id, Permission.SECRET_USE)
    with action.reading():
        manifest = read_manifest()
        policy = manifest.policy(project_id) or Policy.usual()
        default = policy.default_provider or next(iter(policy.allowed_providers), None)
        bindings = {row.provider: row for row in ProviderBinding.objects.filter(project=project_id)}
        return [
            Listed(each, key_state(each, bindings.get(each.name)), each.name == default)
            for each in manifest.providers
        ]


def key_state(provider: Provider, binding: ProviderBinding | None) -> str:
    if binding is None:
        return "none"
    if binding.revoked:
        return "revoked"
    return "set" if binding.origin == provider.origin else "stale"


def read_policy(*, caller: Caller, project_id: str) -> Policy:
    with Action(caller, "policy.read", project_id, Permission.SECRET_USE).reading():
        return read_manifest().policy(project_id) or Policy.usual()


def change_policy(*, caller: Caller, project_id: str, fields: dict[str, Any]) -> Policy:
    """Replace the policy's keys with `fields`, which are named as in the manifest."""
    action = Action(caller, "policy.update", project_id, Permission.POLICY_MANAGE)
    with editing_manifest(action) as manifest:
        changed = _change(manifest, project_id, fields)
        action.detail = " ".join(f"{name}={value}" for name, value in fields.items())
        return changed


def set_default(*, caller: Caller, project_id: str, name: str, model: str | None) -> str:
    """Make a provider the project's default, and return the model that goes with it."""
    action = Action(
        caller, "policy.default", project_id, Permission.POLICY_MANAGE, target=as_target(name)
    )
    with editing_manifest(action) as manifest:
        policy = project_policy(manifest, project_id)
        declared_provider(manifest, name)
        policy.default_model = None
        _, chosen = choose(
            manifest, policy, provider=name, model=model and MODEL_NAME.check(model, "model's name")
        )
        action.detail = f"model={chosen}"
        policy.default_provider, policy.default_model = name, model
    return chosen


def _change(manifest: Manifest, project_id: str, fields: dict[str, Any]) -> Policy:
    for model in fields.get("allowedModels", ()):
        MODEL_NAME.check(model, "model's name")
    current = policy_to_edit(manifest, project_id)
    changed = convert(msgspec.to_builtins(current) | fields, Policy, "The policy")
    providers = [each for each in manifest.providers if each.name in changed.allowed_providers]
    # QingLong's manifests name models in the policy alone.
    if all(provider.models for provider in providers):
        served = {model for provider in providers for model in provider.models}
        if unknown := set(fields.get("allowedModels", ())) - served:
            message = f"No provider of this project has a model {min(unknown)}."
            raise invalid(message, hint=suggest_in_project("provider list"))
    if changed.default_model not in changed.allowed_models:
        changed.default_model = None
    next(entry for entry in manifest.projects if entry.project_id == project_id).policy = changed
    return changed
