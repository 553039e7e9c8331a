from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.postgres import Cluster
from tests.support.provider import ANSWER
from tests.support.server import PROMPTS, Server
from tests.support.site import Site

pytestmark = pytest.mark.slow


@pytest.fixture
def primary(postgres_programs):
    with Cluster(fsync="off") as cluster:
        yield cluster.create()


@pytest.fixture
def own_site(primary, provider, tmp_path):
    site = Site(tmp_path, primary.url())
    site.ok("init")
    site.add_provider(provider.url)
    site.publish()
    site.token = site.add_member("service", "operator", type="api_app").token
    return site


@pytest.fixture
def own_api(own_site):
    with Server(own_site, "--ai") as server, server.client(own_site.token) as client:
        yield client


def test_with_the_database_down_requests_get_503_and_then_recover(
    primary, own_site, own_api, provider
):
    provider.holds()
    with ThreadPoolExecutor() as callers:
        in_flight = callers.submit(own_api.execute, "in-flight")
        provider.wait_for_calls()
        primary.stop()
        down = [
            own_api.execute(),
            own_api.get(PROMPTS),
            own_api.get("/readyz"),
            own_api.get("/livez"),
        ]
        provider.release()
        primary.start()

        assert [response.status_code for response in down] == [503, 503, 503, 200]
        assert in_flight.result().json()["result"]["text"] == ANSWER
    assert [own_api.get("/readyz").status_code, own_api.execute().status_code] == [200, 200]
    assert own_site.status("in-flight")["runStatus"] == "succeeded"


def test_without_the_synchronous_standby_nothing_is_called_and_nothing_reported_done(
    primary, own_site, own_api, provider
):
    with Cluster(fsync="off") as standby:
        standby.follow(primary)
        assert own_api.execute("before").status_code == 200
        standby.stop()

        unconfirmed = own_api.execute()
        assert (unconfirmed.status_code, unconfirmed.json()["reason"]) == (503, "unavailable")
        assert len(provider.calls) == 1

        standby.start()
        assert own_api.execute().json()["status"] == "resumed"

        standby.stop()
        for _ in range(2):
            assert "did not confirm" in own_site.run("access", "revoke", "service").stderr


def test_a_server_pointed_at_a_standby_fails_closed(primary, own_site, provider):
    with Cluster(fsync="off") as standby:
        standby.follow(primary)
        refused = own_site.spawn(
            "serve", env=own_site.environment | {"QL3_DATABASE_URL": standby.url()}
        ).finish()
        assert (refused.status, "read-only" in refused.stderr) == (1, True)

        insisting = f"{standby.url()}?target_session_attrs=any"
        with (
            Server(own_site, "--ai", QL3_DATABASE_URL=insisting) as server,
            server.client(own_site.token) as api,
        ):
            responses = [api.get(PROMPTS), api.execute(), api.get("/readyz")]

    assert [response.status_code for response in responses] == [503] * 3
    assert provider.calls == []
