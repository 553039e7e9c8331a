"""The options that `execute` and `batch` share, and the backend that they need."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, get_args

from apps.cli.arguments import argument_type, duration_ms, positive_integer
from apps.cli.declaring import Backend
from apps.cli.sending import RetryPolicy
from apps.prompts.operations import Executed, ReadRun, RunFacts
from apps.prompts.requests import Fit, Interruptible, Request
from qinglong.core.clock import duration
from qinglong.core.refusals import Refusal


class ExecutingBackend(Backend, Protocol):
    def execute(
        self,
        request: Request,
        on_text: Callable[[str], None],
        interruptible: Interruptible,
        on_next_step: Callable[[str], None] = ...,
    ) -> Executed: ...

    def adopt_thread(self) -> None: ...

    def finish_thread(self) -> None: ...


def run_of(backend: Backend, request: Request) -> RunFacts | None:
    """What a failed request spent. None if that cannot be read."""
    target = request.target
    read = ReadRun(target=str(target), request_id=request.request_id, project_id=target.project_id)
    with suppress(Refusal):
        return backend.perform(read).run
    return None


def add_call_options(parser: ArgumentParser) -> None:
    """A flag whose `dest` is a field of Options reaches the request."""
    parser.add_argument("--provider", metavar="P", help="default: the prompt's or the project's")
    parser.add_argument("-m", "--model", metavar="M", help="its name at the provider")
    parser.add_argument(
        "--max-output-tokens",
        type=positive_integer,
        metavar="N",
        help="default: the prompt's, or 4096",
    )
    parser.add_argument("--temperature", type=float, metavar="T", help="from 0 to 2")
    parser.add_argument(
        "--timeout", dest="timeout_ms", type=duration_ms, metavar="DURATION", help="default: 120s"
    )
    parser.add_argument(
        "--keep",
        type=argument_type(duration),
        metavar="DURATION",
        help="keep the answer, encrypted, for 1h to 365d",
    )
    parser.add_argument(
        "--fit",
        choices=get_args(Fit),
        help="if the prompt is too long, keep this end of its longest value",
    )
    parser.add_argument(
        "--no-fallback", dest="fallback", action="store_false", help="call no second model"
    )
    parser.add_argument(
        "--resend",
        action="store_true",
        help="after an error reply that was charged no tokens, send once more, to the fallback",
    )
    parser.add_argument(
        "--sticky-key", metavar="KEY", help="one key always falls on the same side of a canary"
    )
    parser.add_argument(
        "--user",
        type=_user_name,
        metavar="NAME",
        help="your end user, for budgets per user and as the default sticky key",
    )


def retry_policy(options: Namespace) -> RetryPolicy:
    return RetryPolicy(options.retry_for, options.resend)


def _user_name(text: str) -> str:
    """Bytes that are not UTF-8 are spelled out, so that any name can be hashed and sent."""
    return os.fsencode(text).decode(errors="backslashreplace")
