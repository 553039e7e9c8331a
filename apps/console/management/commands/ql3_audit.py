"""`ql3 audit`."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NoReturn

import msgspec

from apps.access.callers import local_caller
from apps.audit.sealing import KeptCheckpoint
from apps.console import audit_review, audit_seals
from apps.console.audit_filters import OUTCOMES, parse_filter
from qinglong.core.clock import format_time
from qinglong.core.commands import Actions, Ql3Command, positive_integer
from qinglong.core.documents import read_document
from qinglong.core.files import file_errors
from qinglong.core.refusals import Reason
from qinglong.core.reports import Exit, Report, tell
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
        listing.add_argument(
            "--before", type=positive_integer, metavar="ROW", help="continue below this row"
        )
        _add_filters(listing)
        exporting = actions.add("export", export)
        exporting.add_argument("--format", choices=["jsonl", "csv"], help="default: jsonl")
        _add_filters(exporting)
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
    listing = audit_review.list_events(
        caller=local_caller(options.credential),
        project_id=None if options.all_projects else options.project,
        wanted=parse_filter(vars(options)),
        before_id=options.before,
        limit=options.limit,
    )
    rows = [
        [
            row.id,
            format_time(row.occurred_at_ms),
            row.project_id,
            row.subject_id,
            row.operation_id,
            row.target,
            row.outcome,
            row.reasons,
        ]
        for row in listing.rows
    ]
    headings = ["row", "time", "project", "subject", "operation", "target", "outcome", "reasons"]
    if listing.next_before_id and not options.json:
        tell(f"There are older rows: add --before {listing.next_before_id}")
    text = table(headings, rows, empty="No audit row matches.")
    return Report({"events": [row.document() for row in listing.rows]}, text)


def export(options: Namespace) -> NoReturn:
    """Write every matching row to stdout, oldest first.

    With --json, they form one document like that of `list`.
    """
    if options.json and options.format == "csv":
        options.parser.error("--json does not go with --format csv")
    file_format = options.format or ("json" if options.json else "jsonl")
    sys.stdout.writelines(
        audit_review.export_events(
            caller=local_caller(options.credential),
            project_id=None if options.all_projects else options.project,
            wanted=parse_filter(vars(options)),
            file_format=file_format,
        )
    )
    # A report would have to fit in memory, so there is none to return.
    sys.exit(Exit.DONE)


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


def _add_filters(parser: ArgumentParser) -> None:
    filters = parser.add_argument_group("filters")
    filters.add_argument(
        "--all-projects", action="store_true", help="every project in which you hold audit.read"
    )
    filters.add_argument(
        "--since", metavar="TIME", help="such as 2026-03-17, 2026-03-17T09:30 (UTC) or 7d"
    )
    filters.add_argument("--until", metavar="TIME", help="likewise; a date includes that day")
    filters.add_argument("--operation", metavar="NAME", help="such as prompt.execute")
    filters.add_argument("--outcome", metavar="NAME", choices=OUTCOMES, help=", ".join(OUTCOMES))
    filters.add_argument("--subject", metavar="NAME", help="who asked")
    filters.add_argument("--target", metavar="NAME", help="such as PACKAGE/PROMPT")
    filters.add_argument("--credential-id", metavar="ID", help="the token that was presented")
    filters.add_argument("--request-id", metavar="ID")


def _read_checkpoint(path: Path) -> KeptCheckpoint:
    what = f"The checkpoint {path.name}"
    with file_errors(path, what=what, reason=Reason.INVALID_REQUEST), path.open("rb") as file:
        return read_document(file.read(MAX_CHECKPOINT_BYTES), KeptCheckpoint, what)
