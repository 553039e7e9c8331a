"""Sealing and verifying the audit trail, which spans projects."""

from collections.abc import Sequence
from pathlib import Path

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.audit.sealing import KeptCheckpoint, seal_rows
from apps.audit.verifying import Verdict, verify_trail
from apps.prompts.totals import forget_totals_of_another_zone, total_runs
from qinglong.core.documents import read_document
from qinglong.core.files import file_errors
from qinglong.core.keyrings import KeyringFile
from qinglong.core.refusals import Reason

INTACT = "intact"
MAX_CHECKPOINT_BYTES = 65_536


def seal(*, caller: Caller) -> KeptCheckpoint:
    Action(caller, "audit.seal", None, Permission.INSTALLATION_MANAGE).authorize()
    checkpoint = seal_rows()
    assert checkpoint, "This request's own row was there to seal."
    # Sealing runs from cron, so it spares the next reviewer this work.
    forget_totals_of_another_zone()
    total_runs()
    return KeptCheckpoint.of(checkpoint)


def verify(*, caller: Caller, kept: Sequence[KeptCheckpoint]) -> Verdict:
    action = Action(caller, "audit.verify", None, Permission.INSTALLATION_MANAGE)
    with action.reading():
        verdict = _verify_across_rotations(kept)
        action.detail = verdict.finding.message if verdict.finding else INTACT
    return verdict


def read_checkpoint(path: Path) -> KeptCheckpoint:
    what = f"The checkpoint {path.name}"
    with file_errors(path, what=what, reason=Reason.INVALID_REQUEST), path.open("rb") as file:
        return read_document(file.read(MAX_CHECKPOINT_BYTES), KeptCheckpoint, what)


def _verify_across_rotations(kept: Sequence[KeptCheckpoint]) -> Verdict:
    """A row under a key that came after verifying began would look forged."""
    while True:
        keyring = KeyringFile.AUDIT.read()
        verdict = verify_trail(kept)
        if verdict.finding is None or KeyringFile.AUDIT.read() == keyring:
            return verdict
