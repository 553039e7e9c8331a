"""A prompt that does not fit the model's context never passes as answered."""

import json

import pytest

from tests.support.provider import ANSWER, completion
from tests.support.site import CHECKOUT

pytestmark = pytest.mark.sqlite

LONG_LOG = "".join(f"03:{line % 60:02} ERROR disk {line} failed\n" for line in range(1500))
LOADED = {"models": [{"name": "m1:latest", "context_length": 3000}]}


def from_ollama(prompt_tokens):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 4}
    return completion(usage=usage, system_fingerprint="fp_ollama")


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
def test_a_long_prompt_goes_by_ollamas_own_api(site, provider, stream):
    provider.pages["/api/ps"] = LOADED
    counts = {"done": True, "done_reason": "stop", "prompt_eval_count": 2048, "eval_count": 4}
    line = json.dumps({"message": {"content": ANSWER, "thinking": "Hm."}} | counts).encode()
    kind = "application/x-ndjson" if stream == "--stream" else "application/json"
    provider.sends(line, headers={"content-type": kind})

    result = site.execute(stream, text=LONG_LOG).json["result"]

    [call] = provider.calls
    assert (result["text"], result["usage"]["totalTokens"]) == (ANSWER, 2052)
    assert (call.path, call.body["truncate"], call.body["shift"]) == ("/api/chat", False, False)


@pytest.mark.parametrize(("prompt_tokens", "status"), [(2048, 1), (2047, 0)])
def test_a_cut_is_noticed_where_only_the_openai_route_is_open(
    site, provider, prompt_tokens, status
):
    provider.sends(from_ollama(prompt_tokens))

    assert site.execute(text=LONG_LOG).status == status
    assert site.status()["usage"]["inputTokens"] == prompt_tokens


def test_a_short_prompt_that_fills_a_tiny_context_is_noticed(site, provider):
    provider.pages["/api/ps"] = {"models": [{"name": "m1", "context_length": 100}]}
    provider.sends(from_ollama(100))

    assert "too long" in site.execute(text=LONG_LOG[:1000]).json["message"]


@pytest.mark.slow
@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
@pytest.mark.parametrize("server", ["real_model", "real_ollama"])
def test_on_a_real_server(request, bare_site, server, stream):
    url, key, model = request.getfixturevalue(server)
    bare_site.ok(
        "provider", "add", "real", "--base-url", url, "--model", model, "--key-stdin", stdin=key
    )
    bare_site.ok("package", "publish", CHECKOUT / "examples/ops")

    def summarize(log):
        words = ["ops/summarize-log", "--max-output-tokens", 12, stream, "--json"]
        return bare_site.run("prompt", "execute", *words, stdin=log)

    for fitting in (LONG_LOG[:200], LONG_LOG[:2000]):
        assert summarize(fitting).json["result"]["text"].strip()
    overlong = summarize(LONG_LOG)
    assert (overlong.status, overlong.stdout, overlong.json["spent"]) == (1, "", "no")
    assert "too long" in overlong.json["message"]
