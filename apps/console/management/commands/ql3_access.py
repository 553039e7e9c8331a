"""`ql3 access`."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from django.conf import settings

from apps.access import bindings, credentials, identities, invitations, projects
from apps.access.callers import local_caller
from apps.access.models import IdentityType
from apps.access.roles import Role
from apps.access.tokens import Token, write_credential_file
from apps.console.recovery import recover_owner
from qinglong.core.clock import format_time
from qinglong.core.commands import Actions, Ql3Command, duration_ms
from qinglong.core.refusals import invalid
from qinglong.core.reports import Report, tell
from qinglong.core.secret_input import piped_secret
from qinglong.core.terminal import table

DEFAULT_URL = "http://127.0.0.1:5800"


class Command(Ql3Command):
    help = "Manage projects, roles and tokens."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = Actions(parser)
        actions.add("add-project", add_project).add_argument("id", metavar="ID")
        actions.add("archive-project", archive_project).add_argument("id", metavar="ID")
        actions.add("list", list_members)

        granting = actions.add("grant", grant)
        granting.add_argument("name", metavar="NAME")
        roles = [role.value for role in Role]
        granting.add_argument("role", metavar="ROLE", choices=roles, help=", ".join(roles))
        granting.add_argument(
            "--type", choices=IdentityType.values, help="the type of a new identity (default: user)"
        )
        for name, handler in {"revoke": revoke, "disable": disable, "enable": enable}.items():
            actions.add(name, handler).add_argument("name", metavar="NAME")

        inviting = actions.add("invite", invite)
        inviting.add_argument("name", metavar="NAME")
        inviting.add_argument(
            "--expires", type=duration_ms, default="24h", metavar="DURATION", help="default: 24h"
        )

        issuing = actions.add("issue-token", issue_token)
        issuing.add_argument("name", metavar="NAME")
        issuing.add_argument(
            "--expires", type=duration_ms, default="90d", metavar="DURATION", help="default: 90d"
        )
        issuing.add_argument(
            "--out",
            type=Path,
            metavar="FILE",
            help="write a new credential file instead of printing",
        )
        actions.add("tokens", list_tokens)

        which = actions.add("revoke-token", revoke_token).add_mutually_exclusive_group(
            required=True
        )
        which.add_argument("id", metavar="ID", nargs="?", help="as `ql3 access tokens` shows it")
        which.add_argument("--stdin", action="store_true", help="read the token itself from stdin")
        which.add_argument("--all-for", metavar="NAME", help="all of an identity's tokens here")
        actions.add("recover", recover)


def add_project(options: Namespace) -> Report:
    """Create a project, with you as its owner."""
    projects.add_project(caller=local_caller(options.credential), project_id=options.id)
    return Report({"projectId": options.id, "archived": False}, f"Created project {options.id}.")


def archive_project(options: Namespace) -> Report:
    """Make a project read-only, for good."""
    projects.archive_project(caller=local_caller(options.credential), project_id=options.id)
    return Report({"projectId": options.id, "archived": True}, f"Archived project {options.id}.")


def list_members(options: Namespace) -> Report:
    """List who has which role in the project."""
    caller = local_caller(options.credential)
    members = [
        {
            "name": binding.identity.name,
            "type": binding.identity.type,
            "role": binding.role,
            "state": "active" if binding.identity.is_active else "disabled",
        }
        for binding in bindings.list_members(caller=caller, project_id=options.project)
    ]
    rows = [list(member.values()) for member in members]
    text = table(["name", "type", "role", "state"], rows, empty="Nobody has a role.")
    return Report({"projectId": options.project, "members": members}, text)


def grant(options: Namespace) -> Report:
    """Give an identity a role in the project, creating the identity if it is new."""
    binding = bindings.grant_role(
        caller=local_caller(options.credential),
        project_id=options.project,
        name=options.name,
        role=Role(options.role),
        identity_type=options.type,
    )
    return Report(
        {"name": options.name, "role": binding.role, "bindingVersion": binding.version},
        f"{options.name} is now {binding.role} in project {options.project}.",
    )


def revoke(options: Namespace) -> Report:
    """Take away an identity's role in the project."""
    caller = local_caller(options.credential)
    binding = bindings.revoke_role(caller=caller, project_id=options.project, name=options.name)
    return Report(
        {"name": options.name, "role": None, "bindingVersion": binding.version},
        f"{options.name} now has no role in project {options.project}.",
    )


def disable(options: Namespace) -> Report:
    """Shut an identity out of every project."""
    return _set_active(options, active=False)


def enable(options: Namespace) -> Report:
    """Let a disabled identity back in, with the roles and tokens it had."""
    return _set_active(options, active=True)


def invite(options: Namespace) -> Report:
    """Print a one-time link, where a user sets a password and enrols TOTP for the admin.

    It ends their earlier password, second factor, sessions and link at once.
    """
    invitation = invitations.invite(
        caller=local_caller(options.credential), name=options.name, lifetime_ms=options.expires
    )
    link = f"{settings.QL3_PUBLIC_URL or DEFAULT_URL}/admin/invitation/{invitation.secret}/"
    expires_at = format_time(invitation.expires_at_ms)
    if not options.json:
        tell(f"Give this link to {options.name} alone. It works once, until {expires_at}.")
        if not settings.QL3_PUBLIC_URL:
            tell("If the server is reached at another address, set QL3_PUBLIC_URL.")
    return Report({"name": options.name, "url": link, "expiresAt": expires_at}, link)


def issue_token(options: Namespace) -> Report:
    """Issue a token that works in this project. It is shown once."""
    if options.out and os.path.lexists(options.out):
        raise invalid(f"{options.out} already exists.", hint="Remove it, or choose another name.")
    if options.out and not os.access(options.out.parent, os.W_OK):
        raise invalid(f"{options.out.parent} is not a folder that you can write to.")
    credential, token = credentials.issue_token(
        caller=local_caller(options.credential),
        project_id=options.project,
        name=options.name,
        lifetime_ms=options.expires,
    )
    expires_at = _time(credential.expires_at_ms)
    summary = f"Token {credential.id} for {options.name} expires at {expires_at}."
    if options.out:
        write_credential_file(options.out, token)
        document = {"id": credential.id, "expiresAt": expires_at}
        return Report(document, f"{summary} It is in {options.out}.")
    if not options.json:
        tell(f"{summary} It will not be shown again.")
    return Report({"id": credential.id, "token": token.text, "expiresAt": expires_at}, token.text)


def list_tokens(options: Namespace) -> Report:
    """List the project's tokens by id."""
    caller = local_caller(options.credential)
    tokens = [
        {
            "id": credential.id,
            "name": credential.identity.name,
            "state": credentials.credential_state(credential),
            "expiresAt": _time(credential.expires_at_ms),
            "issuer": credential.issuer.name,
        }
        for credential in credentials.list_credentials(caller=caller, project_id=options.project)
    ]
    rows = [list(token.values()) for token in tokens]
    text = table(["id", "name", "state", "expires", "issuer"], rows, empty="There are no tokens.")
    return Report({"tokens": tokens}, text)


def revoke_token(options: Namespace) -> Report:
    """End a token at once."""
    caller, project_id = local_caller(options.credential), options.project
    if options.all_for is not None:
        revoked = credentials.revoke_tokens_of(
            caller=caller, project_id=project_id, name=options.all_for
        )
    else:
        credential_id = _id_of_piped_token() if options.stdin else options.id
        revoked = credentials.revoke_token(
            caller=caller, project_id=project_id, credential_id=credential_id
        )
    return Report({"revoked": revoked}, f"Revoked: {', '.join(revoked) or 'none'}.")


def recover(options: Namespace) -> Report:
    """Write a new credential.json for the installation owner, and end the old one.

    It takes no credential: you must own the root.
    """
    owner = recover_owner()
    text = f"Wrote a new credential.json for {owner.name}. The old one no longer works."
    return Report({"name": owner.name, "recovered": True}, text)


def _set_active(options: Namespace, *, active: bool) -> Report:
    caller = local_caller(options.credential)
    identities.set_identity_active(caller=caller, name=options.name, active=active)
    state = "active" if active else "disabled"
    return Report({"name": options.name, "state": state}, f"{options.name} is {state}.")


def _id_of_piped_token() -> str:
    token = Token.parse(piped_secret())
    if token is None:
        raise invalid("What came on stdin is not a token.")
    return token.credential_id


def _time(epoch_ms: int | None) -> str | None:
    return None if epoch_ms is None else format_time(epoch_ms)
