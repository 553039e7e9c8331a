"""`ql3 init`."""

from argparse import ArgumentParser, Namespace

from apps.console.installing import install
from qinglong.core.commands import Ql3Command, handle_with
from qinglong.core.reports import Report, tell
from qinglong.core.root import paths


class Command(Ql3Command):
    help = (
        "Create the root (QL3_ROOT), its keys and its database, with the project `default` and "
        "the user `owner`. Prints the root. Safe to repeat."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--no-ai", action="store_true", help="leave execution switched off")
        handle_with(parser, init)


def init(options: Namespace) -> Report:
    created = install(ai_active=not options.no_ai)
    if not options.json:
        next_step = "Next: ql3 provider add NAME --base-url URL --model MODEL"
        tell(
            f"QingLong Prompts is ready. {next_step}" if created else "This root is already set up."
        )
    root = str(paths().root)
    return Report({"root": root, "created": created}, root)
