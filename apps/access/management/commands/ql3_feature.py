"""`ql3 feature`."""

from argparse import ArgumentParser, Namespace

from apps.access.callers import local_caller
from apps.access.feature import read_feature, set_feature
from apps.access.models import Installation
from qinglong.core.commands import Actions, Ql3Command
from qinglong.core.reports import Report


class Command(Ql3Command):
    help = "Turn all execution off or on. The catalog stays readable either way."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = Actions(parser)
        actions.add("status", status)
        actions.add("activate", activate)
        actions.add("deactivate", deactivate).add_argument(
            "--suspend-tokens",
            action="store_true",
            help="until `activate`, also let in only the root's own credential",
        )


def status(options: Namespace) -> Report:
    """Show whether prompts may run."""
    caller = local_caller(options.credential)
    return _report(read_feature(caller=caller, project_id=options.project))


def activate(options: Namespace) -> Report:
    """Let prompts run."""
    return _report(set_feature(caller=local_caller(options.credential), active=True))


def deactivate(options: Namespace) -> Report:
    """Stop every new execution, in every project."""
    caller = local_caller(options.credential)
    return _report(set_feature(caller=caller, active=False, suspend_tokens=options.suspend_tokens))


def _report(head: Installation) -> Report:
    state = "active" if head.ai_active else "inactive"
    document = {
        "feature": "ai",
        "state": state,
        "active": head.ai_active,
        "version": head.ai_version,
    }
    return Report(document, f"The AI feature is {state}.")
