"""`ql3 prune`."""

from argparse import Namespace
from pathlib import Path

from apps.cli.arguments import argument, duration_ms, one_of, switch
from apps.cli.declaring import Backend, command, django_command
from apps.cli.printing import Report
from apps.installation.pruning import pruning
from apps.installation.pruning.pruning import Holdup
from qinglong.core.clock import format_time

Command = django_command("prune")

_REMARKS = {
    None: None,
    Holdup.UNSEALED_ROW: "Old rows that are not sealed stay. "
    "To prune them, first run: ql3 audit seal",
    Holdup.OPEN_RUN: "A run is still running, so it stays with all that came after it. "
    "Prune again once it has ended, or its deadline has passed.",
}


@command(
    "prune",
    argument(
        "--older-than", type=duration_ms, required=True, metavar="DURATION", help="such as 400d"
    ),
    one_of(
        argument(
            "--archive",
            type=Path,
            metavar="FILE",
            help="first write it all to this new file, compressed if its name ends in .gz",
        ),
        switch("--discard", "keep no archive"),
        required=True,
    ),
    switch("--even-if-tampered", "go on though `ql3 audit verify` finds fault with those rows"),
)
def prune(options: Namespace, backend: Backend) -> Report:
    """Remove old runs and sealed audit rows of every project, while commands and servers run.

    Their request ids stay used, and budgets and totals stay right.
    """
    pruned = pruning.prune(
        caller=backend.caller_on_host(),
        older_than_ms=options.older_than,
        archive=options.archive,
        even_if_tampered=options.even_if_tampered,
    )
    runs, rows = pruned.deleted
    before = format_time(pruned.before_ms) if pruned.before_ms else None
    archive = str(options.archive) if pruned.wrote_archive else None
    document = {
        "runs": runs,
        "auditRows": rows,
        "before": before,
        "archive": archive,
        "leftUnsealed": pruned.holdup is Holdup.UNSEALED_ROW,
    }
    text = f"Pruned {runs:,} runs and {rows:,} audit rows, from before {before}."
    lines = [text if runs or rows else "Nothing was pruned.", archive and f"Wrote {archive}."]
    return Report(document, "\n".join(filter(None, lines)), remark=_REMARKS[pruned.holdup])
