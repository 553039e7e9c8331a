"""Who a request says it is from. Nothing here is trusted until the guard has checked it."""

import os
import uuid
from enum import StrEnum
from pathlib import Path

import msgspec

from apps.access.tokens import Token, read_credential_file
from qinglong.core.hints import suggest
from qinglong.core.refusals import Refusal
from qinglong.core.root import paths


class Door(StrEnum):
    """How a request came in. The value opens the audit row's authentication id."""

    COMMAND = "local_credential"
    MCP = "mcp_credential"
    HTTP = "api_credential"
    ADMIN = "admin_session"


class Caller(msgspec.Struct, frozen=True, kw_only=True):
    door: Door
    token: Token | None = None
    # The admin has no token: it presents the identity that signed in.
    identity_id: int | None = None
    # Why a credential file gave no token. It is raised by the guard, so that it is audited.
    unreadable: Refusal | None = None
    # What is wrong with the request's form. Raised once the caller is known, and audited too.
    malformed: Refusal | None = None
    credential_in_root: bool = False
    request_id: str = msgspec.field(default_factory=lambda: str(uuid.uuid4()))
    source_address: str | None = None
    event_id: str | None = None
    failure_event_id: str | None = None


def local_caller(credential_file: Path | None, *, door: Door = Door.COMMAND) -> Caller:
    path = credential_file or paths().credential
    try:
        token = read_credential_file(path)
    except Refusal as refusal:
        if credential_file is None and not os.path.lexists(path):
            refusal.hint = suggest("access recover", lead="If it is lost:")
        return Caller(door=door, unreadable=refusal)
    in_root = path.resolve().is_relative_to(paths().root.resolve())
    return Caller(door=door, token=token, credential_in_root=in_root)
