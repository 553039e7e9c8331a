import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.postgres import Cluster
from tests.support.provider import ANSWER
from tests.support.server import PROMPTS, Server
from tests.support.site import Site
from tests.support.waiting import wait_until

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


@contextmanager
def paused(standby):
    [(pid,)] = standby.sql("SELECT pid FROM pg_stat_wal_receiver")
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def count_waiting(primary):
    return primary.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")[0][0]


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


@pytest.mark.parametrize("has_budget", [False, True])
def test_without_the_synchronous_standby_nothing_is_called_and_nothing_reported_done(
    primary, own_site, own_api, provider, has_budget
):
    if has_budget:
        own_site.ok("budget", "set", "--window", "month", "--calls", "100")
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


def test_calls_under_a_budget_wait_for_the_standby_together_and_keep_its_ceiling(
    primary, own_site, own_api, provider
):
    own_site.ok("budget", "set", "--window", "month", "--calls", "3")
    provider.holds()
    with Cluster(fsync="off") as standby, ThreadPoolExecutor(5) as callers:
        standby.follow(primary)
        with paused(standby):
            replies = callers.map(own_api.execute, ["a", "b", "c", "d", "e"])
            # Three admissions, and the audit rows of two refusals.
            wait_until(lambda: count_waiting(primary) == 5)
            assert provider.calls == []
        provider.wait_for_calls(3)
        wait_until(lambda: count_waiting(primary) == 0)
        with paused(standby):
            provider.release()
            wait_until(lambda: count_waiting(primary) == 3)  # They all settle into one tally.
        replies = list(replies)

    assert sorted(reply.status_code for reply in replies) == [200, 200, 200, 429, 429]
    assert primary.sql("SELECT calls FROM prompts_tally") == [(3,)]


def test_steps_to_a_fallback_wait_for_the_standby_together(primary, own_site, own_api, provider):
    def only_the_fallback_has_room(exchange):
        if provider.released.is_set():
            return exchange.answer()
        exchange.released_within(120)
        return exchange.send({"error": {"code": "context_length_exceeded"}}, 400)

    own_site.ok("provider", "fallback", "acme/m2")
    provider.script = only_the_fallback_has_room
    with Cluster(fsync="off") as standby, ThreadPoolExecutor(3) as callers:
        standby.follow(primary)
        replies = callers.map(own_api.execute, ["a", "b", "c"])
        provider.wait_for_calls(3)
        with paused(standby):
            provider.release()
            wait_until(lambda: count_waiting(primary) == 3)
            assert len(provider.calls) == 3

        assert [reply.json()["result"]["model"] for reply in replies] == ["m2"] * 3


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
