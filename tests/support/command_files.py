"""Writing QingLong command files for a Site."""

import json
import os
import uuid

from tests.support.site import SCRIPTS

TARGET = {"projectId": "default", "packageName": "notes", "promptId": "digest"}
EXECUTE = TARGET | {
    "traceId": "tr-1",
    "parameters": {"text": "Hi"},
    "provider": "acme",
    "model": "m1",
    "maxOutputTokens": 256,
    "timeoutMs": 10_000,
    "output": {"mode": "live_only"},
}
REQUESTS = {
    "prompt.inspect": {"projectId": "default", "packageName": "notes"},
    "prompt.execute": EXECUTE,
    "prompt.execution.inspect": TARGET | {"executionRequestId": "req-1"},
    "prompt.execution.output.read": TARGET | {"executionRequestId": "req-1"},
}


def write_command(site, operation="prompt.execute", *, options=None, path=None, **request):
    usual = {
        "deploymentRoot": site.root,
        "databasePath": site.root / "qinglong.sqlite3",
        "profile": "edge",
        "ownerPepperKeyringDirectory": site.root / "peppers",
        "credentialFilePath": site.root / "credential.json",
    }
    if operation == "prompt.execute":
        usual["secretKeyringPath"] = site.root / "secret-keyring.json"
        usual["providerAuthorityFilePath"] = site.root / "providers.json"
    ids = {"requestId": "req-1", "auditEventId": uuid.uuid4(), "failureAuditEventId": uuid.uuid4()}
    command = {
        "schemaVersion": 1,
        "operation": operation,
        "options": usual | (options or {}),
        "request": REQUESTS[operation] | ids | request,
    }
    path = path or site.root / f"command-{os.urandom(4).hex()}.json"
    path.write_text(json.dumps(command, default=str))
    path.chmod(0o600)
    return path


def run_command(site, path):
    # An environment that would break any command that looked at it.
    misleading = {"QL3_ROOT": "/nowhere", "QL3_DATABASE_URL": "nonsense", "QL3_PROJECT": "other"}
    words = ["run", "--command-file", path]
    return site.spawn(*words, program=[SCRIPTS / "ql3-prompt"], env=misleading).finish()
