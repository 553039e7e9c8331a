"""Settings from a QingLong command file: the paths that it names, and no environment."""

import sys
from typing import Any, NoReturn

from apps.prompts.command_files import ACTIONS, read_command_file
from qinglong.core.refusals import Refusal
from qinglong.core.reports import Exit, print_json, print_refusal
from qinglong.settings import base

USAGE = "Usage: ql3-prompt run --command-file /absolute/private-command.json"


def named_in(arguments: list[str], *, usage_as_qinglong: bool) -> str | None:
    """The command file of `ql3 prompt ARGUMENTS`, or None for the form that takes flags."""
    action = arguments[0] if arguments else ""
    flag = "--command-file"
    if "-h" in arguments or "--help" in arguments:
        if usage_as_qinglong and action.startswith("-"):
            print(f"{USAGE}\n")
        return None
    match [word for word in arguments[1:] if word != "--json"]:
        case ["--command-file", path] if action in ACTIONS:
            return path
        case [word] if action in ACTIONS and word.startswith(f"{flag}="):
            return word.removeprefix(f"{flag}=")
    if action == "run" or any(word.partition("=")[0] == flag for word in arguments):
        _exit_with_usage()
    if usage_as_qinglong and action not in {*ACTIONS, "purge"}:
        _exit_with_usage()
    return None


def settings_from(path: str, *, action: str) -> dict[str, Any]:
    try:
        command = read_command_file(path, action=action)
    except Refusal as refusal:
        print_refusal(refusal, as_json=True)
        sys.exit(Exit.REFUSED)
    paths = command.options.paths()
    database = base.sqlite_database(paths.database, busy_timeout_ms=command.options.busy_timeout_ms)
    return {
        **{name: value for name, value in vars(base).items() if name.isupper()},
        "DATABASES": {"default": database},
        "QL3_PATHS": paths,
        "QL3_COMMAND_FILE": command,
    }


def _exit_with_usage() -> NoReturn:
    print_json(
        {"code": "LOCAL_PLUGIN_PACKAGE_PROMPT_CLI_USAGE_INVALID", "message": USAGE}, sys.stderr
    )
    sys.exit(Exit.COMMAND_FILE_USAGE)
