"""Each extra on its own. The tests' own packages would hide a dependency that one lacks."""

import re

import anyio
import pytest
from mcp import Client, StdioServerParameters

from tests.support.admin import Visitor
from tests.support.installs import install
from tests.support.provider import ANSWER
from tests.support.server import Server
from tests.support.site import Site

pytestmark = pytest.mark.slow


def installed_site(folder, provider, extra, database_url=None):
    site = Site(folder, database_url, scripts=install(folder, extra=extra))
    site.ok("init")
    site.add_provider(provider.url)
    site.publish()
    return site


def test_the_server_extra_serves_the_api_its_docs_and_the_admin(tmp_path, provider, postgres):
    postgres.sql("CREATE DATABASE installed")
    site = installed_site(tmp_path, provider, "server", postgres.url("installed"))
    token = site.add_member("service", "operator", type="api_app").token

    with Server(site, "--ai") as server, server.client(token) as api, Visitor(server) as visitor:
        assert api.execute().json()["result"]["text"] == ANSWER
        assert api.get("/api/v3/openapi.json").json()["paths"]
        for page in (api.get("/api/v3/docs"), visitor.enrol(site, "owner").page()):
            files = re.findall(r'"(/static/[^"]+)"', page.raise_for_status().text)
            assert {api.get(file).status_code for file in files} == {200}


def test_a_local_root_can_be_served_once_the_server_extra_is_there(tmp_path, provider):
    installed_site(tmp_path, provider, None)
    site = Site(tmp_path)

    assert "ql3 migrate" in site.run("serve").stderr
    site.ok("migrate")

    with Server(site) as server, Visitor(server) as visitor:
        assert "Overview" in visitor.enrol(site, "owner").page().text


def test_with_no_extra_a_new_provider_is_priced_by_hand(tmp_path, provider):
    site = installed_site(tmp_path, provider, None)

    added = site.run("provider", "add", "own", "--base-url", provider.url, "--model=m", "--no-key")

    [hint] = [line for line in added.stdout.splitlines() if line.startswith("To price")]
    site.follow(hint.replace("PRICE", "1"))
    assert [each["provider"] for each in site.ok("provider", "prices")["prices"]] == ["own"]


def test_the_mcp_extra_runs_a_tool(tmp_path, provider):
    site = installed_site(tmp_path, provider, "mcp")
    command = StdioServerParameters(command=str(site.ql3), args=["mcp"], env=site.environment)

    async def call():
        async with Client(command) as client:
            return await client.call_tool("notes__digest", {"text": "Hi"})

    assert anyio.run(call).content[0].text == ANSWER
