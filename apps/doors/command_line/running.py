"""Running one command: parse, call its handler, print its report or its refusal."""

from apps.doors.command_line.local import LocalBackend
from apps.doors.command_line.parsing import is_host_only, parse
from qinglong.core.bootstrap import set_up_django
from qinglong.core.refusals import Refusal
from qinglong.core.reports import Exit, print_refusal, print_report

# These must see the server's tables too, where the server is installed.
NEEDS_EVERY_TABLE = {"init", "migrate", "serve", "restore", "doctor"}


def run_command(name: str, arguments: list[str]) -> Exit:
    if is_host_only(name):
        set_up_django(with_server=name in NEEDS_EVERY_TABLE)
    options = parse(name, arguments)
    backend = LocalBackend(options.project, options.credential)
    try:
        with backend:
            if is_host_only(name):
                backend.caller_on_host()
            return print_report(options.handle(options, backend), as_json=options.json)
    except Refusal as refusal:
        return print_refusal(refusal, as_json=options.json, project_id=backend.project_for_hints)
