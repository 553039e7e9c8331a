"""The base of every `ql3` command: parse, call one handler, print its report or refusal."""

import argparse
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from django.conf import settings
from django.core.management.base import BaseCommand, CommandParser
from django.db import connections

from qinglong.core.clock import parse_duration_ms
from qinglong.core.database import storage_errors
from qinglong.core.hints import project_to_name
from qinglong.core.identifiers import ID
from qinglong.core.refusals import Refusal
from qinglong.core.reports import Report, print_refusal, print_report

Handler = Callable[[argparse.Namespace], Report]


class _DiscreetParser(CommandParser):
    def error(self, message: str) -> NoReturn:
        """argparse quotes a word that it cannot use, which may be a key or a private value."""
        super().error(re.sub(r"""(:| argument) ['"].*['"](?= \(choose|$)""", "", message))


class Actions:
    """The actions of one command, such as `add` and `list` of `ql3 provider`."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._choices = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add(self, name: str, handler: Handler) -> argparse.ArgumentParser:
        """Add an action, described by its handler's docstring."""
        summary = (handler.__doc__ or "").partition("\n")[0]
        parser = self._choices.add_parser(
            name, help=summary, description=handler.__doc__, allow_abbrev=False
        )
        handle_with(parser, handler)
        return parser


class Ql3Command(BaseCommand):
    """Subclasses define `add_arguments`, with `Actions` or with `handle_with`."""

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        parser = _DiscreetParser(
            prog=f"ql3 {subcommand.removeprefix('ql3_')}",
            description=self.help,
            allow_abbrev=False,
            called_from_command_line=True,
        )
        self.add_arguments(parser)
        return parser

    def run_from_argv(self, argv: list[str]) -> None:
        parser = self.create_parser(argv[0], argv[1])
        options, strays = parser.parse_known_args(argv[2:])
        if strays:
            # Only flags are named: a stray word may be part of a value or a key.
            flags = [match[0] for word in strays if (match := re.match(r"--[a-z-]+", word))]
            options.parser.error(_about_stray(flags[0]) if flags else "too many arguments")
        try:
            with storage_errors():
                report = options.handler(options)
            status = print_report(report, as_json=options.json)
        except Refusal as refusal:
            project_id = project_to_name(ID.or_none(options.project), settings.QL3_PROJECT)
            status = print_refusal(refusal, as_json=options.json, project_id=project_id)
        finally:
            connections.close_all()
        sys.exit(status)


def _about_stray(flag: str) -> str:
    return "--json goes after the action" if flag == "--json" else f"unknown option {flag}"


def handle_with(parser: argparse.ArgumentParser, handler: Handler) -> None:
    parser.set_defaults(handler=handler, parser=parser)
    common = parser.add_argument_group("common options")
    common.add_argument("--json", action="store_true", help="print one JSON document")
    common.add_argument(
        "--project",
        default=settings.QL3_PROJECT,
        metavar="ID",
        help="the project (default: QL3_PROJECT, or default)",
    )
    common.add_argument(
        "--credential",
        type=Path,
        metavar="FILE",
        help="who you are (default: credential.json in the root)",
    )


def duration_ms(text: str) -> int:
    """An argument type for 90s, 7d and the like."""
    try:
        return parse_duration_ms(text)
    except Refusal as refusal:
        raise argparse.ArgumentTypeError(refusal.message) from None


def whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}", text):
        raise argparse.ArgumentTypeError("must be a whole number of at most 15 digits")
    return int(text)


def positive_integer(text: str) -> int:
    if not (number := whole_number(text)):
        raise argparse.ArgumentTypeError("must be above zero")
    return number


def given(**values: Any) -> dict[str, Any]:
    """The options that were given at all."""
    return {name: value for name, value in values.items() if value is not None}
