"""Executing from a command: with a spinner, and with the run settled whatever signal comes."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from apps.packages.content import Parameter
from apps.prompts.operations import Executed
from apps.prompts.requests import Interruptible, Request, Values
from apps.prompts.terminal.signals import Signals, Stopped
from apps.prompts.terminal.spinner import Spinner
from qinglong.core.reports import tell

# A backend's `execute`.
Execute = Callable[[Request, Callable[[str], None], Interruptible], Executed]


def execute_from_shell(
    execute: Execute, request: Request, on_text: Callable[[str], None] | None = None
) -> Executed:
    signals, spinner = Signals(), Spinner()

    def read_values(declared: Sequence[Parameter]) -> Values:
        with signals.interruptible():  # A pipe may never end.
            return request.values(lambda: declared)

    @contextmanager
    def waiting() -> Iterator[None]:
        spinner.start()
        with signals.interruptible():
            yield

    def show(text: str) -> None:
        if on_text:
            spinner.stop()
            on_text(text)

    try:
        with signals.held():
            executed = execute(
                msgspec.structs.replace(request, parameters=read_values), show, waiting
            )
    except Stopped as stop:
        sys.exit(stop.exit_status)
    finally:
        spinner.stop()
    if executed.warning:
        tell(executed.warning)
    return executed
