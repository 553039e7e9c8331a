"""`ql3 backup`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from apps.access.callers import local_caller
from apps.console.backups.taking import take_backup
from qinglong.core.clock import format_time
from qinglong.core.commands import Ql3Command, handle_with
from qinglong.core.reports import Report

WARNING = "The archive holds every key and the owner's credential. Guard it as you do the root."


class Command(Ql3Command):
    help = f"Write a root with SQLite to one consistent archive, while commands run. {WARNING}"

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE", help="a new file, outside the root")
        handle_with(parser, backup)


def backup(options: Namespace) -> Report:
    taken = take_backup(caller=local_caller(options.credential), path=options.file)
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
