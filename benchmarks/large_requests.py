"""What large requests cost their sender, a bystander, and the worker's memory."""

import asyncio
import json
import signal
import statistics
import tempfile
import time
from base64 import b64encode
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import aiohttp

from benchmarks import contenders
from benchmarks.instant_provider import instant_provider
from benchmarks.past_runs import add_past_runs
from benchmarks.processes import MIB, peak_memory_mib
from qinglong.core.clock import DAY_MS
from tests.support.conversations import assistant, function, image, user
from tests.support.server import EXECUTIONS, PROJECT, Client

AS_JSON = {"content-type": "application/json"}
PROMPT = """---
tools: ["*"]
input:
  schema:
    text: string
    rows?(array): integer
---
{{#each rows}}{{#if this}}{{/if}}{{/each}}{{text}}"""


def photo(size):
    return image(f"data:image/png;base64,{b64encode(bytes(size)).decode()}")


def chat(turns, size=200):
    return {"messages": [user("x" * size), assistant("y" * size)] * turns + [user("And?")]}


def costly_requests():
    """Each is at one of the limits. The last three are refused, but only once they are read."""
    fields = {f"f{number}": {"type": "string"} for number in range(230)}
    call = {"id": "1", "function": {"name": "f", "arguments": json.dumps({"a": [[]] * 49_000})}}
    loop = [assistant("") | {"tool_calls": [call]}, {"role": "tool", "tool_call_id": "1"}]
    return {
        "15 MiB of media": {"messages": [user("This?", photo(15 * MIB))]},
        "1,000 messages, 1 MiB": chat(499, 1000),
        "128 tools, 90,000 values": chat(0)
        | {"tools": [function(f"t{n}", properties=fields) for n in range(128)]},
        "100,000 steps of a template": {"parameters": {"text": "x", "rows": [1] * 24_000}},
        "98,000 values in arguments": {"messages": [user("This?"), *loop]},
        "24 MiB of text": {"parameters": {"text": "x" * 24 * 10**6}},
        "24 MiB of escapes": {"parameters": {"text": '"\\é' * 2_400_000}},
        "99,000 values": {"parameters": {"text": "x", "rows": [{"a": 1}] * 49_000}},
    }


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="ql3-bench-") as folder, instant_provider() as url:
        site = contenders.our_site(Path(folder) / "site", url)
        site.publish_dotprompt(PROMPT)
        with contenders.our_service(site) as service, Client(service.url, service.token) as api:
            sends = {name: executing(api, body) for name, body in costly_requests().items()}
            measure_bystander(api, sends, rounds=3)
            measure_growth(api)
            asyncio.run(measure_flood(service))
        (small_ms, small_mib), (large_ms, large_mib) = (
            contenders.our_batch(site, items).measure() for items in (300, 3000)
        )
        print(
            f"A batch of 300, then 3,000: {large_ms / small_ms:.1f} times the time;",
            f"{small_mib:.0f}, then {large_mib:.0f} MiB",
        )
        measure_long_reads(contenders.our_site(Path(folder) / "old", url))


def timed(send):
    started = time.perf_counter()
    return send().status_code, 1000 * (time.perf_counter() - started)


def executing(api, body):
    content = json.dumps(body).encode()
    return lambda: api.post(EXECUTIONS, content=content, headers=AS_JSON)


def measure_bystander(api, sends, *, rounds):
    small = executing(api, chat(0))
    small()
    print(f"{'':<30} status   its ms   a bystander's worst ms")
    for name, send in sends.items():
        waits = []
        with ThreadPoolExecutor(1) as sender:
            sent = [sender.submit(timed, send) for _ in range(rounds)]
            while not sent[-1].done():
                status, milliseconds = timed(small)
                assert status == 200
                waits.append(milliseconds)
        statuses, times = zip(*(each.result() for each in sent), strict=True)
        print(f"{name:<30} {statuses[0]:>6} {statistics.median(times):>8.0f} {max(waits):>8.0f}")


def measure_long_reads(site, runs=100_000):
    """Each is taken once, since the first look also totals the runs, or seals the trail."""
    site.publish_dotprompt(PROMPT)
    site.execute()
    add_past_runs(site, runs, span_ms=30 * DAY_MS)
    token = site.add_member("reviewer", "owner").token
    with contenders.our_service(site) as service, Client(service.url, token) as api:
        paths = ("run-summary", "audit/export", "audit/bundle")
        sends = {f"{path}, {runs:,} runs": partial(api.get, f"{PROJECT}/{path}") for path in paths}
        measure_bystander(api, sends, rounds=1)


def measure_growth(api, rounds=7):
    pairs = {
        "40 messages, then 400": (chat(20), chat(200)),
        "A photo of 1 MB, then 10": [
            {"messages": [user("This?", photo(n * 10**6))]} for n in (1, 10)
        ],
    }
    for name, bodies in pairs.items():
        sends = [executing(api, body) for body in bodies]
        results = [[timed(send) for send in sends] for _ in range(rounds)]
        assert {status for pair in results for status, _ in pair} == {200}
        small, large = (
            statistics.median(ms for _, ms in each) for each in zip(*results, strict=True)
        )
        print(f"{name}: {small:.0f} ms, then {large:.0f}: {large / small:.1f} times")


async def measure_flood(service, senders=500):
    content = json.dumps({"model": "slow", "messages": [user("This?", photo(10**7))]}).encode()
    headers = {"authorization": f"Bearer {service.token}", **AS_JSON}
    headers["content-length"] = str(len(content))

    async def pieces():
        for at in range(0, len(content), 2**16):
            yield content[at : at + 2**16]

    async def send(session):
        async with session.post(service.url + EXECUTIONS, data=pieces()) as response:
            return response.status

    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        statuses = Counter(await asyncio.gather(*(send(session) for _ in range(senders))))
    peak = peak_memory_mib(service.pid)
    print(f"{senders} photos of 10 MB at once: {dict(statuses)}; the worker's peak {peak:.0f} MiB")


if __name__ == "__main__":
    main()
