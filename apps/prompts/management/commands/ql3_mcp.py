"""`ql3 mcp`."""

import sys
from argparse import ArgumentParser, Namespace
from importlib.util import find_spec

from qinglong.core.commands import Ql3Command, handle_with
from qinglong.core.refusals import invalid
from qinglong.core.reports import Exit, Report


class Command(Ql3Command):
    help = "Offer each prompt in the caller's catalog as a tool, to an MCP host on stdio."

    def add_arguments(self, parser: ArgumentParser) -> None:
        handle_with(parser, serve_tools)


def serve_tools(options: Namespace) -> Report:
    if not find_spec("mcp"):
        raise invalid(
            "`ql3 mcp` needs the mcp extra.", hint='In the checkout: pip install ".[mcp]"'
        )
    from apps.prompts.mcp import Tools

    Tools(options.credential, options.project).serve()
    sys.exit(Exit.DONE)  # stdout belongs to the protocol, so there is no report.
