"""`ql3 demo`."""

import sys
from argparse import ArgumentParser, Namespace

from apps.console.demo.stand_in import stand_in_provider
from apps.console.demo.tour import take_tour
from apps.console.management.commands._provider_options import add_key_options, provider_key
from qinglong.core.commands import Ql3Command, handle_with
from qinglong.core.reports import Report


class Command(Ql3Command):
    help = (
        "Publish, inspect, execute and replay a prompt in a throwaway root, then show the audit. "
        "Without --base-url, a stand-in on loopback answers in place of a model."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--base-url", metavar="URL", help="a real provider; its key is asked for"
        )
        parser.add_argument("--model", metavar="M", help="its model")
        add_key_options(parser)
        parser.set_defaults(name="the demo")
        handle_with(parser, demo)


def demo(options: Namespace) -> Report:
    out = sys.stderr if options.json else sys.stdout
    if bool(options.base_url) != bool(options.model):
        options.parser.error("--base-url and --model go together")
    if options.base_url:
        key = provider_key(options)
        commands = take_tour(base_url=options.base_url, model=options.model, key=key, out=out)
    else:
        print("The provider in this tour is a stand-in, not a model.", file=out)
        print("For a real one: ql3 demo --base-url URL --model MODEL", file=out)
        with stand_in_provider() as base_url:
            commands = take_tour(base_url=base_url, model="stand-in", key=None, out=out)
    return Report({"commands": commands})
