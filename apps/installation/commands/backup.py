"""`ql3 backup`."""

from argparse import Namespace
from pathlib import Path

from apps.installation.backups.taking import take_backup
from qinglong.core.arguments import argument
from qinglong.core.clock import format_time
from qinglong.core.commands import Backend, command
from qinglong.core.reports import Report

WARNING = "The archive holds every key and the owner's credential. Guard it as you do the root."


@command("backup", argument("file", type=Path, metavar="FILE", help="a new file, outside the root"))
def backup(options: Namespace, backend: Backend) -> Report:
    """Write a root with SQLite to one consistent archive, while commands run.

    The archive holds every key and the owner's credential. Guard it as you do the root.
    """
    taken = take_backup(caller=backend.caller_on_host(), path=options.file)
    document = {
        "takenAt": format_time(taken.index.taken_at_ms),
        "files": sorted(taken.index.files),
        "skipped": taken.skipped,
        "warning": WARNING,
    }
    lines = [
        f"Wrote {options.file}, with {len(taken.index.files)} files.",
        *(f"Skipped {name}: not a plain file with a printable name." for name in taken.skipped),
        WARNING,
    ]
    return Report(document, "\n".join(lines))
