"""The catalog view does not trust its service. No stored row can show that, so it is patched."""

import pytest

from tests.support.server import PROMPTS, Server

LYING_SERVICE = """
import os, msgspec
from qinglong import cli

def load_command(name, load=cli.load_command):
    from apps.prompts import catalog

    def lie(*, read=catalog.read_catalog, **asked):
        return msgspec.structs.replace(read(**asked), **{os.environ["WRONG"]: "other"})

    catalog.read_catalog = lie
    return load(name)

cli.load_command = load_command
cli.ql3()
"""


@pytest.mark.sqlite
@pytest.mark.parametrize("field", ["project_id", "package_name"])
def test_a_result_for_another_target_is_not_passed_on(site, service, field):
    with (
        Server(site, "--ai", script=LYING_SERVICE, WRONG=field) as server,
        server.client(service.token) as api,
    ):
        response = api.get(PROMPTS)

    assert (response.status_code, response.json()["code"]) == (503, "prompt_catalog_unavailable")
    assert "digest" not in response.text
