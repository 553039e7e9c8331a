"""What each request costs the database, as (statements, round trips), counted on the wire."""

import pytest

from tests.support.server import PROMPTS, Server
from tests.support.wiretap import Wiretap

pytestmark = [pytest.mark.postgresql, pytest.mark.gunicorn]


@pytest.fixture
def cost(site, service, postgres):
    with (
        Wiretap(postgres.port) as tap,
        Server(site, "--ai", QL3_DATABASE_URL=tap.in_place_of(site.database_url)) as server,
        server.client(service.token) as api,
    ):

        def count(request):
            """Of its second time: the first prepares the statements."""
            request(api, "first").raise_for_status()
            return tap.count(lambda: request(api, "second").raise_for_status())

        yield count


def test_an_execution(cost):
    assert cost(lambda api, request_id: api.execute(request_id)) == (16, 5)


def test_an_execution_under_budgets(site, cost):
    site.ok("budget", "set", "--window", "month", "--calls", "100")
    site.ok("budget", "set", "--window", "month", "--tokens", "100000", "--per-caller")

    assert cost(lambda api, request_id: api.execute(request_id)) == (24, 6)


def test_a_returning_user_costs_no_more_than_any_budget(site, cost):
    site.ok("budget", "set", "--window", "month", "--calls", "100", "--per-user")

    assert cost(lambda api, request_id: api.execute(request_id, user="ann")) == (24, 6)


def test_a_replay(cost):
    def replay(api, _):
        return api.execute("same")

    cost(replay)

    assert cost(replay) == (9, 5)


def test_a_catalog_read(cost):
    assert cost(lambda api, _: api.get(PROMPTS)) == (5, 3)


def test_a_batch_connects_once_for_each_thread(site, postgres):
    items = site.folder / "items.jsonl"
    items.write_text("".join(f'{{"text": "Item {number}"}}\n' for number in range(20)))
    words = ["prompt", "batch", "notes/digest", "--input", items, "--out", site.folder / "out"]

    with Wiretap(postgres.port) as tap:
        tapped = site.environment | {"QL3_DATABASE_URL": tap.in_place_of(site.database_url)}
        assert site.spawn(*words, "--concurrency", 2, env=tapped).finish().status == 0

    assert 1 <= tap.connections <= 3
