"""`ql3 prompt`."""

import sys
import uuid
from argparse import ArgumentParser, BooleanOptionalAction, Namespace

import msgspec
from django.conf import settings
from django.db import connections

from apps.access.callers import local_caller
from apps.packages.command_line import GivenValues, add_parameter_options
from apps.prompts.catalog import Catalog, read_catalog
from apps.prompts.local import documents
from apps.prompts.local.answers import AnswerPrinter, describe_usage, exit_for_answer
from apps.prompts.requests import Request, Target
from apps.prompts.status import execution_not_found, read_status
from qinglong.core.clock import format_time
from qinglong.core.commands import Actions, Ql3Command, duration_ms, positive_integer
from qinglong.core.reports import Exit, Report, tell
from qinglong.core.terminal import facts


class Command(Ql3Command):
    help = (
        "List and run published prompts. Instead of its arguments, each action but purge takes "
        "--command-file FILE, a QingLong command file; the action `run` takes any such file."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = Actions(parser)
        actions.add("inspect", inspect).add_argument("package", metavar="PACKAGE")
        _add_execute_options(actions.add("execute", execute))
        for looking in (actions.add("status", status), actions.add("output", output)):
            looking.add_argument("target", metavar="PACKAGE/PROMPT")
            looking.add_argument("request_id", metavar="REQUEST_ID")
        actions.add("purge", purge)

    def run_from_argv(self, argv: list[str]) -> None:
        if settings.QL3_COMMAND_FILE is None:
            return super().run_from_argv(argv)
        from apps.prompts.local.by_command_file import carry_out

        try:
            sys.exit(carry_out(settings.QL3_COMMAND_FILE))
        finally:
            connections.close_all()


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


def inspect(options: Namespace) -> Report:
    """List a package's prompts and their parameters."""
    catalog = read_catalog(
        caller=local_caller(options.credential),
        project_id=options.project,
        package_name=options.package,
    )
    return Report(documents.inspected(catalog), _describe_catalog(catalog))


def execute(options: Namespace) -> Report:
    """Run a prompt and print its answer.

    If exactly one required parameter is missing, a pipe on stdin fills it.
    """
    from apps.prompts.local.running import execute_locally  # Loads httpx.
    from apps.prompts.outputs import in_short_form

    request = _request(options)
    caller = msgspec.structs.replace(
        local_caller(options.credential), request_id=request.request_id
    )
    printer = AnswerPrinter(outlives_reader=request.keep_ms is not None)
    try:
        live = request.stream and not options.json
        result = execute_locally(caller, request, printer.write if live else None)
        result = in_short_form(caller, result)
        if result.text is not None and not (options.json or printer.started):
            printer.write(result.text)
    finally:
        printer.finish()
    run, document = result.run, documents.executed(request.target, result)
    if result.warning:
        tell(result.warning)
    if options.usage and not options.json:
        tell(
            f"Usage: {describe_usage(run)} ({run.provider}, {run.model}, request {run.request_id})"
        )
    if result.text is not None:
        return Report(document, exit=exit_for_answer(run, quiet=options.json))
    if not options.json:
        tell(f"Request {run.request_id} already succeeded, and its answer was not kept.")
    return Report(document, exit=Exit.ALREADY_DONE)


def status(options: Namespace) -> Report:
    """Show what became of a request id."""
    target, request_id = Target.parse(options.project, options.target), options.request_id
    run = read_status(caller=local_caller(options.credential), target=target, request_id=request_id)
    document = documents.execution_inspected(target, request_id, run, with_outcome=True)
    if run is None:
        return Report(document, execution_not_found(target, request_id).message)
    shown: dict[str, object] = {
        "status": f"{run.status} (lost)" if run.lost else run.status,
        "reason": run.reason and f"{run.reason}: {run.message}",
        "spent": run.spent,
        "attempt": run.attempt,
        "model": f"{run.model} of {run.provider}",
        "usage": describe_usage(run),
        "admitted": format_time(run.admitted_at_ms),
        "finished": run.finished_at_ms and format_time(run.finished_at_ms),
    }
    return Report(document, facts(shown))


def output(options: Namespace) -> Report:
    """Print an answer that was kept with --keep."""
    from apps.prompts.outputs import read_output  # Loads cryptography.

    target, request_id = Target.parse(options.project, options.target), options.request_id
    result = read_output(
        caller=local_caller(options.credential), target=target, request_id=request_id
    )
    if not options.json:
        printer = AnswerPrinter()
        printer.write(result.text or "")
        printer.finish()
    document = documents.output_read(target, request_id, result)
    return Report(document, exit=exit_for_answer(result.run, quiet=options.json))


def purge(options: Namespace) -> Report:
    """Erase the kept answers that have expired. Their receipts stay."""
    from apps.prompts.keeping import purge_answers  # Loads cryptography.

    purged = purge_answers(caller=local_caller(options.credential), project_id=options.project)
    return Report({"purged": purged}, f"Expired answers erased: {purged}.")


def _request(options: Namespace) -> Request:
    on_terminal = sys.stdout.isatty() and not options.json
    return Request(
        target=Target.parse(options.project, options.target),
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


def _describe_catalog(catalog: Catalog) -> str:
    name = catalog.package_name
    if not catalog.found:
        return f"Project {catalog.project_id} has no package {name}. See: ql3 package list"
    lines = [f"Package {name} is {catalog.publication_state}."]
    for prompt in catalog.prompts:
        lines += ["", f"{name}/{prompt.id}: {prompt.name}"]
        lines += [f"  {prompt.description}"] if prompt.description else []
        width = max((len(parameter.name) for parameter in prompt.parameters), default=0)
        for each in prompt.parameters:
            need = "required" if each.required else "optional"
            lines.append(f"    {each.name:<{width}}  {need}  {each.description or ''}".rstrip())
    return "\n".join(lines)
