"""`ql3 doctor`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

import msgspec

from apps.access.callers import local_caller
from apps.console.doctor.examining import Checked, examine
from qinglong.core.commands import Ql3Command, handle_with
from qinglong.core.reports import Exit, Report


class Command(Ql3Command):
    help = (
        "Check the root, the database, keys, providers, tokens, runs and the audit seal, and give "
        "the fix for each fault. Exits with 1 if it finds one. It calls no provider."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--quiet", action="store_true", help="print only the checks that fail, as suits cron"
        )
        parser.add_argument(
            "--record-lost",
            action="store_true",
            help="first record runs that lost their process, as the next execution would",
        )
        handle_with(parser, doctor)


def doctor(options: Namespace) -> Report:
    checks = examine(caller=local_caller(options.credential), record_lost=options.record_lost)
    healthy = all(check.status == "ok" for check in checks)
    shown = [check for check in checks if check.status == "failed" or not options.quiet]
    text = "\n".join(line for check in shown for line in _lines(check))
    document = {"healthy": healthy, "checks": msgspec.to_builtins(checks)}
    return Report(document, text, Exit.DONE if healthy else Exit.REFUSED)


def _lines(check: Checked) -> Iterator[str]:
    reason = f" (until the {check.blocked_by} check passes)" if check.blocked_by else ""
    yield f"{'FAILED' if check.status == 'failed' else check.status:<8} {check.name}{reason}"
    for finding in check.findings:
        yield f"{'':9}{'Note: ' if finding.is_note else ''}{finding.message}"
        yield f"{'':11}Fix: {finding.fix}"
    if check.has_more:
        yield f"{'':9}There are more of these."
