"""Printing an answer: exactly for a pipe, and harmlessly for a terminal."""

import sys
from contextlib import suppress

from apps.prompts.budgets.money import format_money
from apps.prompts.models import Run
from apps.prompts.results import usage_of
from qinglong.core.reports import Exit, tell
from qinglong.core.terminal import printable

_CUT_SHORT_BY = {
    "length": "the token limit (--max-output-tokens), or by the provider",
    "content_filter": "a filter",
}


class AnswerPrinter:
    def __init__(self, *, outlives_reader: bool = False) -> None:
        self.started = False
        # An answer that is to be kept is still wanted when the pipe's reader has left.
        self._tolerated = [BrokenPipeError] if outlives_reader else []

    def write(self, text: str) -> None:
        self.started = True
        with suppress(*self._tolerated):
            sys.stdout.write(printable(text.replace("\r", "")) if sys.stdout.isatty() else text)
            sys.stdout.flush()

    def finish(self) -> None:
        if self.started:
            print(flush=True)


def exit_for_answer(run: Run, *, quiet: bool) -> Exit:
    cause = _CUT_SHORT_BY.get(run.finish_reason or "")
    if cause and not quiet:
        tell(f"The answer was cut short by {cause}.")
    return Exit.CUT_SHORT if cause else Exit.DONE


def describe_usage(run: Run) -> str:
    cost = ", unpriced" if run.cost_micros is None else f", cost {format_money(run.cost_micros)}"
    if usage := usage_of(run):
        return f"{usage.input_tokens} tokens in, {usage.output_tokens} out{cost}"
    return f"unknown; estimated at {run.charged_tokens} tokens{cost}" if run.estimated else "none"
