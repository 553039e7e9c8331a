"""`ql3 audit`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec

from apps.access.callers import local_caller
from apps.audit.sealing import KeptCheckpoint
from apps.console import audit_seals
from apps.console.audit_review import list_events
from qinglong.core.clock import format_time
from qinglong.core.commands import Actions, Ql3Command, positive_integer
from qinglong.core.documents import read_document
from qinglong.core.files import file_errors
from qinglong.core.refusals import Reason
from qinglong.core.reports import Exit, Report
from qinglong.core.terminal import table

MAX_CHECKPOINT_BYTES = 65_536


class Command(Ql3Command):
    help = "Review who did what, and prove that the record is whole."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = Actions(parser)
        listing = actions.add("list", list_recent)
        listing.add_argument(
            "--limit", type=positive_integer, default=100, metavar="N", help="default: 100"
        )
        actions.add("seal", seal)
        actions.add("verify", verify).add_argument(
            "--checkpoint",
            type=Path,
            nargs="+",
            action="extend",
            default=[],
            metavar="FILE",
            help="what `seal` printed earlier; shows whether the trail was cut or rewritten since",
        )


def list_recent(options: Namespace) -> Report:
    """List audit rows, newest first."""
    caller = local_caller(options.credential)
    events = list_events(caller=caller, project_id=options.project, limit=options.limit)
    rows = [
        [
            format_time(row.occurred_at_ms),
            row.subject_id,
            row.operation_id,
            row.target,
            row.outcome,
            row.reasons,
        ]
        for row in events
    ]
    headings = ["time", "subject", "operation", "target", "outcome", "reasons"]
    text = table(headings, rows, empty="No audit row matches.")
    return Report({"events": [row.document() for row in events]}, text)


def seal(options: Namespace) -> Report:
    """Chain all new rows into a checkpoint, and print it for keeping elsewhere."""
    checkpoint = audit_seals.seal(caller=local_caller(options.credential))
    return Report(checkpoint, msgspec.json.encode(checkpoint).decode())


def verify(options: Namespace) -> Report:
    """Check every row and checkpoint, and name the first row that was tampered with."""
    kept = [_read_checkpoint(path) for path in options.checkpoint]
    verdict = audit_seals.verify(caller=local_caller(options.credential), kept=kept)
    document = {"intact": verdict.finding is None, **msgspec.to_builtins(verdict)}
    if verdict.finding:
        return Report(document, f"The trail is NOT intact. {verdict.finding.message}", Exit.REFUSED)
    counts = f"{verdict.rows:,} rows, {verdict.sealed_rows:,} of them sealed"
    return Report(document, f"The trail is intact: {counts}.")


def _read_checkpoint(path: Path) -> KeptCheckpoint:
    what = f"The checkpoint {path.name}"
    with file_errors(path, what=what, reason=Reason.INVALID_REQUEST), path.open("rb") as file:
        return read_document(file.read(MAX_CHECKPOINT_BYTES), KeptCheckpoint, what)
