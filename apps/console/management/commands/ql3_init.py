"""`ql3 init`."""

from argparse import ArgumentParser, Namespace

from apps.console.installing import Installed, install
from qinglong.core.commands import Ql3Command, given, handle_with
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
    installed = install(ai_active=not options.no_ai)
    warning, root = _warning(installed), str(paths().root)
    if not options.json:
        ready = (
            "QingLong Prompts is ready. Next: ql3 provider add NAME --base-url URL --model MODEL"
        )
        tell(warning or (ready if installed.is_new else "This root is already set up."))
    return Report({"root": root, "created": installed.is_new, **given(warning=warning)}, root)


def _warning(installed: Installed) -> str | None:
    if installed.starts_over:
        return (
            "This root was in use, but its database is new and knows no earlier request id. So the "
            "AI feature is off. Restore a backup, or to go on: ql3 feature activate"
        )
    if names := " and ".join(installed.replaced_keyrings):
        return f"Made a new {names}, which opens nothing old. To see what is lost: ql3 doctor"
    return None
