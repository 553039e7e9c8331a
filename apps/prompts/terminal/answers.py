"""Printing an answer: exactly for a pipe, and harmlessly for a terminal."""

import sys
from contextlib import suppress

from apps.prompts.documents import Answer
from qinglong.core.reports import Exit, Report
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


def report_on_answer(document: object, answer: Answer) -> Report:
    if cause := _CUT_SHORT_BY.get(answer.finish_reason):
        return Report(document, exit=Exit.CUT_SHORT, remark=f"The answer was cut short by {cause}.")
    return Report(document)
