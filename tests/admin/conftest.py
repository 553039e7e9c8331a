from contextlib import ExitStack

import pytest

from tests.support.admin import Visitor


@pytest.fixture
def visitor(server):
    with Visitor(server) as client:
        yield client


@pytest.fixture
def signed_in(site, server):
    """Call it for a new member of the project `default`, signed in."""
    with ExitStack() as visitors:

        def enrol(role, name=None):
            if name != "owner":
                site.ok("access", "grant", name or f"the-{role}", role)
            return visitors.enter_context(Visitor(server)).enrol(site, name or f"the-{role}")

        yield enrol
