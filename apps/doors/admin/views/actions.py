"""The emergency actions. A GET asks for confirmation, and a POST calls the service."""

from django.contrib import messages
from django.http import HttpResponse, HttpResponseRedirect

from apps.access.bindings import limits_of
from apps.access.operations import GrantRole, RevokeRole, RevokeToken
from apps.access.roles import Role
from apps.doors.admin.selectors import access, catalog
from apps.doors.admin.visits import Visit, link
from apps.packages.operations import WithdrawPackage
from qinglong.core.refusals import invalid


def revoke_token(visit: Visit) -> HttpResponse:
    caller, project_id, credential_id = visit.caller, visit.one_project(), visit.text("id")
    back = link("tokens", project=project_id)
    if visit.request.method == "POST":
        RevokeToken(credential_id, project_id=project_id).perform(caller)
        return _done(visit, f"Token {credential_id} is revoked.", back)
    token = access.token_to_revoke(
        caller=caller, project_id=project_id, credential_id=credential_id
    )
    return visit.show("confirm_revoke_token", "Revoke this token?", token=token, back=back)


def change_role(visit: Visit) -> HttpResponse:
    caller, project_id, name = visit.caller, visit.one_project(), visit.text("name")
    back = link("subject", project=project_id, name=name)
    if visit.request.method == "POST":
        if (role := visit.request.POST.get("role")) not in list(Role):
            raise invalid(f"The role is one of: {', '.join(Role)}.")
        # The page cannot change a limit, and must not lift one unasked.
        binding, _ = access.role_to_change(caller=caller, project_id=project_id, name=name)
        only = (limits_of(binding) or None) if Role(str(role)).can_be_limited else None
        GrantRole(name, Role(str(role)), only=only, project_id=project_id).perform(caller)
        return _done(visit, f"{name} is now {role}.", _after_own_change(visit, name) or back)
    binding, roles = access.role_to_change(caller=caller, project_id=project_id, name=name)
    return visit.show(
        "confirm_change_role",
        "Change this role?",
        name=name,
        binding=binding,
        roles=[(role, sorted(role.permissions)) for role in roles],
        back=back,
    )


def revoke_role(visit: Visit) -> HttpResponse:
    caller, project_id, name = visit.caller, visit.one_project(), visit.text("name")
    back = link("subject", project=project_id, name=name)
    if visit.request.method == "POST":
        RevokeRole(name, project_id=project_id).perform(caller)
        return _done(visit, f"{name} now has no role.", _after_own_change(visit, name) or back)
    binding, _ = access.role_to_change(caller=caller, project_id=project_id, name=name)
    return visit.show(
        "confirm_revoke_role", "Revoke this role?", name=name, binding=binding, back=back
    )


def withdraw(visit: Visit) -> HttpResponse:
    caller, project_id, name = visit.caller, visit.one_project(), visit.text("name")
    back = link("package", project=project_id, name=name)
    if visit.request.method == "POST":
        # Only what was confirmed: a fix may have been published since.
        confirmed = str(visit.number("generation"))
        WithdrawPackage(name, confirmed, project_id=project_id).perform(caller)
        return _done(visit, f"Package {name} is withdrawn.", back)
    generation = catalog.generation_to_withdraw(caller=caller, project_id=project_id, name=name)
    return visit.show(
        "confirm_withdraw",
        "Withdraw this package?",
        name=name,
        generation=generation,
        action=link("withdraw", project=project_id, name=name, generation=generation),
        back=back,
    )


def _after_own_change(visit: Visit, name: str) -> str | None:
    """Whoever changes their own role may no longer see the project."""
    return link("index") if name == visit.request.user.get_username() else None


def _done(visit: Visit, message: str, destination: str) -> HttpResponse:
    messages.success(visit.request, message)
    return HttpResponseRedirect(destination)
