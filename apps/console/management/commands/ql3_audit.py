"""`ql3 audit`."""

from argparse import ArgumentParser, Namespace

from apps.access.callers import local_caller
from apps.console.audit_review import list_events
from qinglong.core.clock import format_time
from qinglong.core.commands import Actions, Ql3Command, positive_integer
from qinglong.core.reports import Report
from qinglong.core.terminal import table


class Command(Ql3Command):
    help = "Review who did what."

    def add_arguments(self, parser: ArgumentParser) -> None:
        listing = Actions(parser).add("list", list_recent)
        listing.add_argument(
            "--limit", type=positive_integer, default=100, metavar="N", help="default: 100"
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
