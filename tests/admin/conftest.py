import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.admin import Visitor, chromium, find_chromium
from tests.support.site import Site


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


@pytest.fixture
def browser(monkeypatch):
    if find_chromium() is None:
        pytest.skip("Chromium was not found: install it, or set QL3_TEST_CHROMIUM")
    # Django cannot share this thread with Playwright's event loop, so commands become processes.
    monkeypatch.setattr("tests.support.in_process.InProcessSite.run", Site.run)
    with chromium() as running:
        yield running


@pytest.fixture(scope="session")
def npm_folder(tmp_path_factory):
    if not shutil.which("npm"):
        pytest.skip("npm was not found")
    folder = shutil.copytree(Path(__file__).parent / "npm", tmp_path_factory.mktemp("npm") / "npm")
    subprocess.run(
        ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=folder, check=True
    )
    return folder
