"""Settings as the operator gives them: the environment first, then `.env` in the root."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import environ

from qinglong.core.files import file_errors
from qinglong.core.refusals import invalid
from qinglong.core.root import Paths

_SETTING = re.compile(
    r"""\s* (?:export\s+)? (?P<name>[A-Za-z0-9_]+) \s*=
        (?P<value> \s*"(?:\\.|[^"\\])*" | \s*'[^']*' | .*? ) (?:\s+\#.*)? \s*""",
    re.VERBOSE,
)


class Environment(environ.Env):  # type: ignore[misc]
    # A copy, so that what .env holds is not handed on to child processes.
    ENVIRON = {name: value for name, value in os.environ.items() if value}


def _tidied(lines: Iterable[str]) -> Iterator[str]:
    """django-environ keeps spaces and comments in a value, and logs and skips a line it misses."""
    for number, line in enumerate(lines, 1):
        if setting := _SETTING.fullmatch(line):
            if value := setting["value"].strip():
                yield f"{setting['name']}={value}\n"
        elif line.strip() and not line.lstrip().startswith("#"):
            raise invalid(f"Line {number} of the root's .env is not NAME=value, or a # comment.")


env = Environment()

ROOT = Path(env.str("QL3_ROOT", "~/.local/share/qinglong")).expanduser().absolute()

_env_file = Paths.under(ROOT).env_file
with file_errors(_env_file, what="The root's .env"):
    if _env_file.exists():
        try:
            with _env_file.open(encoding="utf-8-sig") as lines:
                Environment.read_env(io.StringIO("".join(_tidied(lines))))
        except UnicodeError:
            raise invalid("The root's .env is not UTF-8 text.") from None


def switch_setting(name: str) -> bool:
    """django-environ would take a mistyped `true` for false."""
    if env.bool(name, False):
        return True
    if env.str(name, "false").lower() not in {"false", "off", "no", "n", "0"}:
        raise invalid(f"{name} must be true or false.")
    return False


def positive_setting(name: str, default: int) -> int:
    text = env.str(name, str(default))
    if not (text.isascii() and text.isdigit() and int(text)):
        raise invalid(f"{name} must be a whole number above zero.")
    return int(text)
