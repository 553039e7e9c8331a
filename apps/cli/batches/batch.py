"""A batch from its command line: read the items, run them in parallel, and report."""

import io
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import msgspec

from apps.cli.batches.item_runner import ItemRunner
from apps.cli.batches.items import Item, count_items, items_in_files, items_in_lines
from apps.cli.batches.results import Results
from apps.cli.batches.summary import BatchSummary
from apps.cli.call_options import ExecutingBackend, retry_policy
from apps.cli.printing import Exit, Report, print_report, tell
from apps.cli.sending import Sender
from apps.cli.values import STDIN, GivenValues
from apps.formats.content import Parameter
from apps.prompts.operations import DescribePrompt
from apps.prompts.requests import Options, Request, Target, Values
from qinglong.core.files import file_errors
from qinglong.core.refusals import Reason, Refusal, invalid


def run_batch(options: Namespace, backend: ExecutingBackend) -> Report:
    target = Target.named(backend.project_id, options.target)
    target.check()
    template = Request(target=target, parameters={}, **Options.taken_from(options))
    request = DescribePrompt(
        target.package_name, target.prompt_id, label=target.label, project_id=target.project_id
    )
    declared = backend.perform(request).declared_parameters()
    # As if none were required, so that stdin fills none.
    shared = GivenValues(options)([msgspec.structs.replace(p, required=False) for p in declared])

    with ExitStack() as stack:
        results = Results(options.out, target)
        items, count = _open_input(options, declared, stack, results.own_paths)
        stack.enter_context(results)
        summary = BatchSummary(count)
        sender = stack.enter_context(Sender(options.concurrency))
        runner = ItemRunner(sender, backend, template, retry_policy(options), results, summary)
        batch = _Batch(sender, runner, results, summary)
        jobs = batch.jobs(_with_shared(item, shared) for item in items)
        sender.run_in_parallel(jobs, progress=batch.progress, adopt_thread=backend.adopt_thread)
        signal_status = sender.signals.exit_status
        batch.finish()
    exit = Exit.DONE if summary.answered == summary.items else Exit.REFUSED
    report = Report(summary, summary.describe(results.aside_path.name), exit=exit)
    if not (signal_status or runner.stopped_by):
        return report
    print_report(report, as_json=options.json)
    if not options.json:
        tell("The batch stopped early. The same command resumes it.")
    if runner.stopped_by and not signal_status:
        raise runner.stopped_by
    sys.exit(signal_status)


class _Batch:
    """Turns the items that have no final outcome into jobs, and tidies the output afterwards."""

    def __init__(
        self, sender: Sender, runner: ItemRunner, results: Results, summary: BatchSummary
    ) -> None:
        self._sender, self._runner = sender, runner
        self._results, self._summary = results, summary
        self._has_read_all = self._has_values = False
        self._first_fault: Refusal | None = None

    def jobs(self, items: Iterator[Item]) -> Iterator[Callable[[], None]]:
        try:
            for item in self._read(items):
                request_id, earlier = self._results.enter(item)
                if earlier and earlier.is_final(may_resend=self._runner.policy.may_resend):
                    renamed = msgspec.structs.replace(earlier, item=item.name)
                    self._summary.count(renamed, is_new=False)
                else:
                    yield partial(self._runner.run, item, request_id, earlier)
        except Refusal as refusal:
            self._runner.stop(refusal)

    def progress(self, seconds: float) -> str:
        if pause := self._sender.pause_left:
            return f"{self._summary.progress()}, waiting {pause:.0f}s as asked"
        return self._summary.progress()

    def finish(self) -> None:
        if self._has_read_all and not self._has_values and self._results.size_at_start:
            self._results.drop_new_lines()
            raise self._no_items()
        try:
            if not self._results.has_failed:
                self._summary.set_aside = self._results.tidy(has_read_all=self._has_read_all)
        except Refusal as refusal:
            self._runner.stop(refusal)

    def _read(self, items: Iterator[Item]) -> Iterator[Item]:
        count = 0
        while not self._sender.is_halted:
            with self._sender.signals.interruptible():  # A pipe may never end.
                item = next(items, None)
            if item is None:
                self._has_read_all, self._summary.items = True, count
                return
            count += 1
            if isinstance(item.values, Refusal):
                self._first_fault = self._first_fault or item.values
            else:
                self._has_values = True
            yield self._results.as_first_spelled(item)

    def _no_items(self) -> Refusal:
        left = f"so {self._results.path.name} is left as it is."
        hint = "Give the batch its input again."
        if fault := self._first_fault:
            return invalid(f"No item can be read, {left} {fault.message}", hint=fault.hint or hint)
        return invalid(f"The input has no items, {left}", hint=hint)


def _open_input(
    options: Namespace, declared: list[Parameter], stack: ExitStack, own_paths: Collection[Path]
) -> tuple[Iterator[Item], int | None]:
    if options.files:
        name, *paths = options.files
        if (parameter := next((each for each in declared if each.name == name), None)) is None:
            names = ", ".join(each.name for each in declared)
            message = f"--files begins with a parameter's name. The prompt has: {names}."
            raise Refusal(Reason.UNKNOWN_PARAMETER, message)
        # A pattern such as logs/* may take in what the batch itself wrote there.
        paths = [path for path in paths if Path(os.path.realpath(path)) not in own_paths]
        return items_in_files(parameter, paths, options), len(paths)
    path = Path(options.input)
    with file_errors(path, what="The batch's input", reason=Reason.INVALID_REQUEST):
        stream = (
            sys.stdin.buffer if options.input == STDIN else stack.enter_context(path.open("rb"))
        )
        assert isinstance(stream, io.BufferedReader)
        return items_in_lines(stream, options), count_items(stream, options)


def _with_shared(item: Item, shared: Values) -> Item:
    return item if isinstance(item.values, Refusal) else Item(item.name, shared | item.values)
