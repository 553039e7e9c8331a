"""Closed-loop load: each client sends its next request as soon as its last is answered."""

import asyncio
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import aiohttp

from tests.support.provider import ANSWER


@dataclass
class Endpoint:
    url: str
    headers: dict
    body: Callable[[], dict]
    # Only a 200 that holds this counts.
    expected: str = ANSWER


@dataclass
class Measured:
    latencies: list = field(default_factory=list)
    # Until the expected text came, which opens a stream.
    waits: list = field(default_factory=list)
    errors: int = 0
    seconds: float = 0

    @property
    def median_ms(self):
        return 1000 * statistics.median(self.latencies)

    @property
    def first_piece_ms(self):
        return 1000 * statistics.median(self.waits)

    @property
    def per_second(self):
        return len(self.latencies) / self.seconds


def apply_load(endpoint, *, clients, seconds):
    """No request starts after `seconds`. Those under way are waited for, and so timed."""
    return asyncio.run(_apply(endpoint, clients, seconds))


async def _apply(endpoint, clients, seconds):
    measured = Measured()
    headers = {"content-type": "application/json", **endpoint.headers}

    async def client(session):
        while time.perf_counter() < started + seconds:
            body = json.dumps(endpoint.body()).encode()
            sent = time.perf_counter()
            try:
                async with session.post(endpoint.url, data=body) as response:
                    text, seen_at = b"", None
                    async for piece in response.content.iter_any():
                        if not seen_at and endpoint.expected.encode() in (text := text + piece):
                            seen_at = time.perf_counter()
                    answered = seen_at and response.status == 200
            except aiohttp.ClientError:
                answered = False
            if answered:
                measured.latencies.append(time.perf_counter() - sent)
                measured.waits.append(seen_at - sent)
            else:
                measured.errors += 1

    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        started = time.perf_counter()
        await asyncio.gather(*(client(session) for _ in range(clients)))
        measured.seconds = time.perf_counter() - started
    return measured
