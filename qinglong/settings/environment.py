"""Settings as the operator gives them: the environment first, then `.env` in the root."""

import os

import environ

from qinglong.core.env_file import read_settings
from qinglong.core.locations import Paths, root_folder
from qinglong.core.refusals import invalid


class Environment(environ.Env):  # type: ignore[misc]
    # A copy, so that what .env holds is not handed on to child processes.
    ENVIRON = {name: value for name, value in os.environ.items() if value}


env = Environment()

ROOT = root_folder()

for _name, _value in read_settings(Paths.under(ROOT).env_file).items():
    Environment.ENVIRON.setdefault(_name, _value)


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
