"""Hints that suggest a command. A door renders one, since only it knows the caller's project."""

import shlex

import msgspec


class Suggestion(msgspec.Struct, frozen=True):
    lead: str
    # What follows `ql3`.
    words: tuple[str, ...]
    acts_on_project: bool


Hint = str | Suggestion


def suggest(command: str, *arguments: object, lead: str = "") -> Suggestion:
    """`command` is split at spaces. Each of `arguments` stays one word, whatever it holds."""
    return Suggestion(lead, (*command.split(), *map(str, arguments)), acts_on_project=False)


def suggest_in_project(command: str, *arguments: object, lead: str = "") -> Suggestion:
    return msgspec.structs.replace(suggest(command, *arguments, lead=lead), acts_on_project=True)


def how_to_install(extra: str) -> str:
    return f'In the clone: pipx install --force ".[{extra}]", or pip install ".[{extra}]" in a venv'


def render_hint(hint: Hint, project_id: str | None = None) -> str:
    """Text that is safe to paste. Pass no project where the command would pick the right one."""
    if isinstance(hint, str):
        return hint
    flag = ["--project", project_id] if hint.acts_on_project and project_id else []
    return f"{hint.lead} {shlex.join(['ql3', *hint.words, *flag])}".lstrip()


def project_to_name(project_id: str | None, implied: str = "default") -> str | None:
    """Without --project, a pasted `set-key` could overwrite the key of another project."""
    return None if project_id == implied == "default" else project_id
