"""A connection is reused, but never close to the moment when its provider might drop it."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.provider import ANSWER, Exchange, completion, delta
from tests.support.waiting import wait_until

pytestmark = pytest.mark.sqlite

AS_EVENTS = {"accept": "text/event-stream"}


@pytest.fixture
def connections(provider):
    """The port that each call came from."""
    ports = []

    def answer(exchange):
        ports.append(exchange.client_address[1])
        if not exchange.call.body.get("stream"):
            return exchange.answer()
        exchange.send_response(200)
        exchange.send_header("content-type", "text/event-stream")
        exchange.send_header("transfer-encoding", "chunked")
        exchange.end_headers()
        events = [json.dumps(delta(ANSWER, finish="stop")), "[DONE]"]
        chunks = [f"data: {each}\n\n" for each in events] + provider.last_chunks
        return exchange.wfile.write("".join(f"{len(c):x}\r\n{c}\r\n" for c in chunks).encode())

    provider.last_chunks = [""]
    provider.script = answer
    return ports


def execute_apart(api, count, seconds):
    for number in range(count):
        time.sleep(seconds if number else 0)
        api.execute(f"call-{number}").raise_for_status()


def test_a_stream_leaves_its_connection_fit_for_the_next_call(api, connections):
    for number in range(4):
        assert "event: done" in api.execute(f"call-{number}", headers=AS_EVENTS).text

    assert len(set(connections)) < 4


def test_an_answer_does_not_wait_for_a_reply_that_never_ends(api, provider, connections):
    provider.last_chunks = []

    for number in range(2):
        assert "event: done" in api.execute(f"call-{number}", headers=AS_EVENTS).text

    assert len(set(connections)) == 2


@pytest.mark.slow
def test_calls_that_are_seconds_apart_share_connections(api, connections):
    execute_apart(api, 6, seconds=1.5)

    assert len(set(connections)) <= 3


@pytest.mark.slow
def test_no_call_is_sent_as_the_provider_closes(api, connections, monkeypatch):
    monkeypatch.setattr(Exchange, "timeout", 2)

    execute_apart(api, 5, seconds=1.9)

    assert len(set(connections)) == 5


def test_no_connection_is_reused_past_the_time_that_its_provider_announced(api, provider):
    ports = []

    def answer(exchange):
        ports.append(exchange.client_address[1])
        exchange.send(completion(), headers={"keep-alive": "timeout=1, max=100"})

    provider.script = answer

    execute_apart(api, 2, seconds=0.7)

    assert len(set(ports)) == 2


@pytest.mark.slow
def test_a_provider_that_forgets_its_connections_costs_one_request_id(api, provider):
    forgotten, ports = set(), []

    def answer(exchange):
        ports.append(port := exchange.client_address[1])
        provider.wait_for_calls(4)  # So that three calls have a connection each.
        return exchange.reset() if port in forgotten else exchange.answer()

    api.execute("shows-that-connections-stay-open")
    provider.script = answer
    time.sleep(4)
    with ThreadPoolExecutor(3) as callers:
        list(callers.map(api.execute, "abc"))
    forgotten.update(ports)

    statuses = [api.execute(f"after-{number}").status_code for number in range(3)]
    del ports[:]
    execute_apart(api, 4, seconds=1.5)

    assert statuses == [502, 200, 200]
    assert len(set(ports)) == 4


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="It reads Linux's table of sockets.")
def test_a_silent_connection_is_probed_before_a_nat_would_drop_it(api, provider, connections):
    def timers():
        ends = [f"0100007F:{port:04X}" for port in (*connections, provider.server_port)]
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        return [row[5].split(":") for row in rows if row[1:3] == ends]

    api.execute().raise_for_status()

    timer, hundredths = wait_until(timers)[0]
    assert (timer, int(hundredths, 16) <= 3000) == ("02", True)
