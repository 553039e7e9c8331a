"""The entry points `ql3`, `ql3-prompt` and `manage.py`, and the bootstrap they share."""

import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from qinglong.core.refusals import Reason, Refusal, invalid
from qinglong.core.reports import Exit, print_refusal, tell

# Django is imported late throughout: `serve` must patch the standard library first.
if TYPE_CHECKING:
    from django.core.management import BaseCommand

# Each command's app and summary, so that running one, or listing all, imports no other.
COMMANDS = {
    "init": ("console", "Create the root, its keys and its database"),
    "demo": ("console", "Take a tour in a throwaway root"),
    "provider": ("console", "Add providers, set their keys and the project's policy"),
    "package": ("packages", "Write, check and publish packages of prompts"),
    "prompt": ("prompts", "List and run published prompts"),
    "mcp": ("prompts", "Offer the catalog's prompts as MCP tools, on stdio"),
    "budget": ("prompts", "Put a ceiling on calls, tokens and cost"),
    "access": ("console", "Manage projects, roles and tokens"),
    "feature": ("access", "Turn all execution off or on"),
    "audit": ("console", "Review who did what"),
    "keys": ("console", "Rotate the root's keys"),
    "backup": ("console", "Write the whole root to one private archive"),
    "restore": ("console", "Make a root from a backup"),
    "doctor": ("console", "Find what is wrong, and say how to fix it"),
    "serve": ("console", "Serve the REST API and the admin"),
    "migrate": ("console", "Bring the database up to date after an upgrade"),
}

# These must see the server's tables too, where the server is installed.
_NEEDS_EVERY_TABLE = {"init", "migrate", "serve", "restore", "doctor"}


def ql3() -> None:
    name, *arguments = sys.argv[1:] or [""]
    if name in COMMANDS:
        _run(name, arguments)
    elif name in {"-h", "--help", "help"}:
        print(overview())
    elif name == "--version":
        from importlib.metadata import version

        print("ql3", version("qinglong-prompts"))
    else:
        # Only a short word is quoted: a longer one may be a key.
        which = f"command {name}" if name.isalpha() and len(name) < 16 else "such command"
        tell(f"ql3 has no {which}.\n\n{overview()}" if name else overview())
        sys.exit(Exit.USAGE)


def ql3_prompt() -> None:
    _run("prompt", sys.argv[1:], usage_as_qinglong=True)


def manage() -> None:
    name, *arguments = sys.argv[1:] or [""]
    if name.startswith("ql3_") and name.removeprefix("ql3_") in COMMANDS:
        _run(name.removeprefix("ql3_"), arguments)
    else:
        from django.core.management import execute_from_command_line

        os.environ.setdefault("DJANGO_SETTINGS_MODULE", _fullest_settings())
        execute_from_command_line()


def overview() -> str:
    lines = [f"  {name:<10}{summary}" for name, (_, summary) in COMMANDS.items()]
    return "\n".join(
        ["usage: ql3 COMMAND ...", "", *lines, "", "Run `ql3 COMMAND --help` for its actions."]
    )


def load_command(name: str) -> "BaseCommand":
    from django.core.management import load_command_class

    app, _ = COMMANDS[name]
    return load_command_class(f"apps.{app}", f"ql3_{name}")


def _run(name: str, arguments: list[str], *, usage_as_qinglong: bool = False) -> None:
    _prepare_streams()
    try:
        with _loading():
            _configure(name, arguments, usage_as_qinglong)
            import django

            django.setup(set_prefix=False)
            command = load_command(name)
        try:
            command.run_from_argv(["ql3", f"ql3_{name}", *arguments])
        finally:
            sys.stdout.flush()
    except Refusal as refusal:
        sys.exit(print_refusal(refusal, as_json="--json" in arguments))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except OSError as error:
        # Or Python would complain again while flushing.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # The reader has left, as `head` does.
            sys.exit(128 + signal.SIGPIPE)
        cause = error.strerror or type(error).__name__
        failure = Refusal(
            Reason.UNAVAILABLE, f"Input or output failed: {cause}.", path=error.filename
        )
        sys.exit(print_refusal(failure, as_json="--json" in arguments))


def _prepare_streams() -> None:
    # Python gives None for a stream that the caller has closed.
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BytesIO())
    sys.stdout = sys.stdout or io.TextIOWrapper(io.FileIO(os.devnull, "w"))
    sys.stderr = sys.stderr or io.TextIOWrapper(io.FileIO(os.devnull, "w"))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Cron often runs with a locale that cannot print an answer which is already paid for.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


@contextmanager
def _loading() -> Iterator[None]:
    """What is loaded stays to the end, so the collector need not search it, now or at exit."""
    # With click and rich installed, httpx would load its own command line too.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _configure(name: str, arguments: list[str], usage_as_qinglong: bool) -> None:
    if name == "prompt":
        from django.conf import settings

        from qinglong.settings import command_file

        # A command file chooses the database, so it is read before Django is set up.
        if path := command_file.named_in(arguments, usage_as_qinglong=usage_as_qinglong):
            settings.configure(**command_file.settings_from(path, action=arguments[0]))
            return
    if name == "serve":
        _prepare_to_serve(arguments)
    lean = name not in _NEEDS_EVERY_TABLE
    module = "qinglong.settings.commands" if lean else _fullest_settings()
    os.environ["DJANGO_SETTINGS_MODULE"] = module


def _prepare_to_serve(arguments: list[str]) -> None:
    if not _server_is_installed():
        hint = 'In the checkout: pip install ".[server]"'
        raise invalid("`ql3 serve` needs the server extra.", hint=hint)
    from gevent import monkey

    # Before Django or psycopg is imported, or they would keep the blocking originals.
    monkey.patch_all()
    os.environ["QL3_SERVING"] = "true"
    if "--ai" in arguments:
        os.environ["QL3_CLUSTER_AI_ENABLED"] = "true"


def _fullest_settings() -> str:
    return "qinglong.settings.server" if _server_is_installed() else "qinglong.settings.commands"


def _server_is_installed() -> bool:
    return all(find_spec(module) for module in ("gevent", "gunicorn", "rest_framework", "axes"))
