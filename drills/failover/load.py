"""Callers who each send fresh ids to one replica, and remember what they were told and when."""

import itertools
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from tests.support.waiting import wait_until

CALLERS = 16
ANSWERS_PER_PHASE = 300
MAX_REQUESTS = 20_000


@dataclass
class Sent:
    request_id: str
    replica: int
    started_at: float
    # Both are None while it waits. A request that got no reply ends with the status 0.
    ended_at: float | None = None
    status: int | None = None

    @property
    def seconds(self):
        return (self.ended_at or time.monotonic()) - self.started_at


class Load:
    def __init__(self, clients):
        self.sent = []
        self.acknowledged = {}
        self._answers_by_replica = Counter()
        self._clients = clients
        self._numbers = itertools.count()
        self._pause_seconds = 0
        self._stop = threading.Event()

    @contextmanager
    def running(self):
        with ThreadPoolExecutor(CALLERS) as pool:
            callers = [pool.submit(self._call, n % len(self._clients)) for n in range(CALLERS)]
            try:
                yield
            finally:
                self._stop.set()
        for caller in callers:
            caller.result()

    @contextmanager
    def slowed(self):
        """For a long wait, in which a full load would only pile up ids."""
        self._pause_seconds = 1
        yield
        self._pause_seconds = 0

    def wait_for_answers_from_each_replica(self):
        goals = [self._answers_by_replica[n] + ANSWERS_PER_PHASE // 2 for n in (0, 1)]
        wait_until(lambda: all(self._answers_by_replica[n] >= goals[n] for n in (0, 1)))

    def begun_since(self, moment, replicas):
        return [each for each in self.sent if each.started_at > moment and each.replica in replicas]

    def _call(self, replica):
        while not self._stop.is_set() and (number := next(self._numbers)) < MAX_REQUESTS:
            self.sent.append(sent := Sent(f"id-{number}", replica, time.monotonic()))
            try:
                response = send(self._clients[replica], sent.request_id)
                sent.ended_at, sent.status = time.monotonic(), response.status_code
            except httpx.TransportError:
                sent.ended_at, sent.status = time.monotonic(), 0
            if sent.status == 200:
                self.acknowledged[sent.request_id] = response.json()["runId"]
                self._answers_by_replica[replica] += 1
            self._stop.wait(self._pause_seconds or (0 if sent.status == 200 else 0.1))


def send(client, request_id):
    return client.execute(request_id, f"input-of {request_id}")


def calls_by_id(provider):
    return Counter(call.text.split()[-1] for call in provider.calls)
