"""`ql3 demo`."""

import sys
from argparse import Namespace

from apps.installation.demo.stand_in import stand_in_provider
from apps.installation.demo.tour import take_tour
from apps.providers.options import KEY_OPTIONS, provider_key
from qinglong.core.arguments import argument
from qinglong.core.commands import Backend, command
from qinglong.core.reports import Report


@command(
    "demo",
    argument("--base-url", metavar="URL", help="a real provider; its key is asked for"),
    argument("--model", metavar="M", help="its model"),
    KEY_OPTIONS,
)
def demo(options: Namespace, backend: Backend) -> Report:
    """Publish, inspect, execute and replay a prompt in a throwaway root, then show the audit.

    Without --base-url, a stand-in on loopback answers in place of a model.
    """
    out = sys.stderr if options.json else sys.stdout
    if bool(options.base_url) != bool(options.model):
        options.parser.error("--base-url and --model go together")
    if options.base_url:
        key = provider_key(options, "the demo")
        commands = take_tour(base_url=options.base_url, model=options.model, key=key, out=out)
    else:
        print("The provider in this tour is a stand-in, not a model.", file=out)
        print("For a real one: ql3 demo --base-url URL --model MODEL", file=out)
        with stand_in_provider() as base_url:
            commands = take_tour(base_url=base_url, model="stand-in", key=None, out=out)
    return Report({"commands": commands})
