"""Executing from a command: with a spinner, and with the run settled whatever signal comes."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from apps.access.callers import Caller
from apps.gateway.connections import close_connections
from apps.packages.content import Parameter
from apps.prompts.execution import execute
from apps.prompts.local.signals import Signals, Stopped
from apps.prompts.local.spinner import Spinner
from apps.prompts.requests import Request, Values
from apps.prompts.results import Result


def execute_locally(
    caller: Caller, request: Request, on_text: Callable[[str], None] | None = None
) -> Result:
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
            return execute(
                caller=caller,
                about=request.target,
                read_request=lambda: msgspec.structs.replace(request, parameters=read_values),
                on_text=show,
                interruptible=waiting,
            )
    except Stopped as stop:
        sys.exit(stop.exit_status)
    finally:
        spinner.stop()
        close_connections()
