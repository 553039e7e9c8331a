"""A provider that costs next to nothing: the model `instant` answers at once, `slow` in 1 s."""

import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager

from aiohttp import web

from tests.support.postgres import free_port
from tests.support.provider import completion
from tests.support.site import CHECKOUT

SECONDS = {"instant": 0, "slow": 1}


@contextmanager
def instant_provider():
    """Yield its base URL. It has a process of its own, so that it never waits for the load."""
    port = free_port()
    words = [sys.executable, "-m", __name__, str(port)]
    with subprocess.Popen(words, cwd=CHECKOUT, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


async def answer(request):
    model = json.loads(await request.read())["model"]
    if SECONDS[model]:
        await asyncio.sleep(SECONDS[model])
    reply = completion(id="chatcmpl-1", object="chat.completion", created=1, model=model)
    reply["choices"][0]["index"] = 0
    return web.json_response(reply)


if __name__ == "__main__":
    application = web.Application(client_max_size=2**24)
    application.router.add_post("/v1/chat/completions", answer)
    web.run_app(
        application,
        host="127.0.0.1",
        port=int(sys.argv[1]),
        backlog=1024,
        access_log=None,
        print=lambda banner: print(banner, flush=True),
    )
