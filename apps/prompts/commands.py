"""The commands of `ql3 prompt` that print an answer."""

import sys
import uuid
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable
from typing import Protocol

from apps.packages.command_line import GivenValues, add_parameter_options
from apps.prompts.operations import Executed, ReadAnswer
from apps.prompts.requests import Interruptible, Request, Target
from apps.prompts.terminal.answers import AnswerPrinter, report_on_answer
from apps.prompts.terminal.running import execute_from_shell
from qinglong.core.arguments import duration_ms, positive_integer
from qinglong.core.commands import Backend, command, read_input
from qinglong.core.reports import Exit, Report, tell


class ExecutingBackend(Backend, Protocol):
    def execute(
        self, request: Request, on_text: Callable[[str], None], interruptible: Interruptible
    ) -> Executed: ...


def _add_execute_options(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="PACKAGE/PROMPT")
    add_parameter_options(parser)
    parser.add_argument(
        "--request-id", metavar="ID", help="one id runs the model at most once (default: a new id)"
    )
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
        "--timeout", type=duration_ms, default="120s", metavar="DURATION", help="default: 120s"
    )
    parser.add_argument(
        "--keep",
        type=duration_ms,
        metavar="DURATION",
        help="keep the answer, encrypted, for 1h to 365d",
    )
    parser.add_argument(
        "--stream",
        action=BooleanOptionalAction,
        help="print as it arrives (default: on a terminal)",
    )
    parser.add_argument("--usage", action="store_true", help="print the tokens used, on stderr")


@command("prompt execute", _add_execute_options)
def execute(options: Namespace, backend: ExecutingBackend) -> Report:
    """Run a prompt and print its answer.

    If exactly one required parameter is missing, a pipe on stdin fills it. In place of its
    arguments this action, like inspect, status and output, takes --command-file FILE, a QingLong
    command file. The action `run` takes any such file.
    """
    request = _request(options, backend.project_id)
    printer = AnswerPrinter(outlives_reader=request.keep_ms is not None)
    try:
        live = request.stream and not options.json
        executed = execute_from_shell(backend.execute, request, printer.write if live else None)
        if executed.result and not (options.json or printer.started):
            printer.write(executed.result.text)
    finally:
        printer.finish()
    run, request_id = executed.run, executed.request_id
    if options.usage and not options.json:
        tell(f"Usage: {run.describe_usage()} ({run.provider}, {run.model}, request {request_id})")
    if executed.result:
        return report_on_answer(executed.document(), executed.result)
    remark = f"Request {request_id} already succeeded, and its answer was not kept."
    return Report(executed.document(), exit=Exit.ALREADY_DONE, remark=remark)


@command("prompt output PACKAGE/PROMPT REQUEST_ID", like=ReadAnswer)
def output(options: Namespace, backend: Backend) -> Report:
    """Print an answer that was kept with --keep."""
    asked = read_input(ReadAnswer, options, backend)
    kept = backend.perform(asked)
    if not options.json:
        printer = AnswerPrinter()
        printer.write(kept.result.text)
        printer.finish()
    return report_on_answer(asked.document(kept), kept.result)


def _request(options: Namespace, project_id: str) -> Request:
    on_terminal = sys.stdout.isatty() and not options.json
    return Request(
        target=Target.named(project_id, options.target),
        # An empty id is refused: it is an unset shell variable, and a fresh id would bill twice.
        request_id=str(uuid.uuid4()) if options.request_id is None else options.request_id,
        parameters=GivenValues(options),
        provider=options.provider,
        model=options.model,
        max_output_tokens=options.max_output_tokens,
        temperature=options.temperature,
        timeout_ms=options.timeout,
        keep_ms=options.keep,
        stream=on_terminal if options.stream is None else options.stream,
    )
