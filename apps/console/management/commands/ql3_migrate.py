"""`ql3 migrate`."""

from argparse import ArgumentParser, Namespace

from apps.console.schema import upgrade
from qinglong.core.commands import Ql3Command, handle_with
from qinglong.core.reports import Report


class Command(Ql3Command):
    help = "Bring the database's tables and triggers up to date, after an upgrade."

    def add_arguments(self, parser: ArgumentParser) -> None:
        handle_with(parser, migrate)


def migrate(options: Namespace) -> Report:
    applied = upgrade()
    lines = [*(f"Applied {name}." for name in applied), "The database is up to date."]
    return Report({"applied": applied}, "\n".join(lines))
