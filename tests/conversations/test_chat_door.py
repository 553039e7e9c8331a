import json
import os
import subprocess
import sys

import openai
import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from pydantic import BaseModel

from tests.support.conversations import function, user
from tests.support.provider import ANSWER, delta
from tests.support.site import CHECKOUT, TEMPLATE_MARKER
from tests.support.strict_provider import ARGUMENTS, IMAGE_URL, PREAMBLE, THOUGHT

pytestmark = pytest.mark.sqlite

DIGEST = {"model": "notes/digest", "messages": [user("marker-of-the-value")]}


class Verdict(BaseModel):
    urgent: bool
    note: str | None


def test_create_with_the_fields_that_clients_always_send(site, server, sdk, provider):
    harmless = {"user": "u", "n": 1, "metadata": {"a": "b"}, "store": False, "top_p": 1}
    harmless |= {"frequency_penalty": 0, "logprobs": False, "tools": [], "stop": None}

    raw = sdk.chat.completions.with_raw_response.create(
        **DIGEST, **harmless, max_tokens=50, seed=3, extra_body={"variables": {"tone": "dry"}}
    )

    reply = ChatCompletion.model_validate_json(raw.text)
    assert (reply.choices[0].message.content, reply.usage.total_tokens) == (ANSWER, 15)
    assert provider.calls[0].body == {
        "model": "m1",
        "messages": [user(f"{TEMPLATE_MARKER} dry: marker-of-the-value")],
        "max_tokens": 50,
        "seed": 3,
        "stream": False,
    }
    assert "arker-of" not in raw.text + server.log
    assert [model.id for model in sdk.models.list()] == ["notes/digest"]
    assert sdk.models.retrieve("notes/digest").owned_by == "default"


def test_what_cannot_be_honoured_is_refused_by_name(site, sdk, provider):
    for name, value in {"n": 2, "logprobs": True, "store": True, "functions": [{}]}.items():
        with pytest.raises(openai.BadRequestError, match=f"`{name}` cannot be honoured"):
            sdk.chat.completions.create(**DIGEST, **{name: value})
    with pytest.raises(openai.NotFoundError, match="PACKAGE/PROMPT"):
        sdk.chat.completions.create(**DIGEST | {"model": "gpt-4o"})
    broken = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": 3}}}
    with pytest.raises(openai.BadRequestError, match="not valid JSON Schema"):
        sdk.chat.completions.create(**DIGEST, response_format=broken)
    site.ok("provider", "update", "acme", "--api", "responses")
    with pytest.raises(openai.UnprocessableEntityError, match="cannot carry stop"):
        sdk.chat.completions.create(**DIGEST, stop="x")
    site.publish_dotprompt("---\nlocked: true\n---\n{{text}}")
    with pytest.raises(openai.UnprocessableEntityError, match="cannot change its topP"):
        sdk.chat.completions.create(**DIGEST, top_p=0.5)
    with pytest.raises(openai.AuthenticationError):
        sdk.with_options(api_key="wrong").models.list()
    assert provider.calls == []


def test_stream_and_parse(sdk, provider):
    provider.answers('```json\n{"urgent": true, "note": null}\n```')
    typed = {**DIGEST, "response_format": Verdict}

    with sdk.chat.completions.stream(**typed, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    parsed = sdk.chat.completions.parse(**typed).choices[0].message.parsed
    as_response = sdk.responses.parse(model="notes/digest", input="Hi", text_format=Verdict)

    expected = Verdict(urgent=True, note=None)
    assert streamed.choices[0].message.parsed == parsed == as_response.output_parsed == expected
    assert streamed.usage.total_tokens == 15
    assert provider.calls[0].body["response_format"]["json_schema"]["strict"] is True
    provider.answers('{"urgent": "very"}')
    with pytest.raises(openai.InternalServerError, match="does not fit the schema"):
        sdk.chat.completions.parse(**typed)
    provider.script = lambda exchange: (exchange.begin(), exchange.event(delta("The total is")))
    with pytest.raises(openai.APIError, match="ended before"):
        list(sdk.chat.completions.create(**DIGEST, stream=True))


def test_a_streamed_tool_loop_on_both_doors(shop, server, sdk):
    messages = [user("Where is it?")]
    with sdk.chat.completions.stream(model="support/chat", messages=messages) as stream:
        said = stream.get_final_completion().choices[0].message
    results = [{"role": "tool", "tool_call_id": c.id, "content": "Here."} for c in said.tool_calls]
    reply = sdk.chat.completions.create(model="support/chat", messages=[*messages, said, *results])

    assert [json.loads(call.function.arguments) for call in said.tool_calls] == ARGUMENTS
    assert (said.content, reply.choices[0].message.content) == (PREAMBLE, "Here. Here.")

    parts = [
        {"type": "input_text", "text": "This?"},
        {"type": "input_image", "image_url": IMAGE_URL},
    ]
    asked = {"model": "support/chat", "instructions": "Be kind."}
    items = [{"role": "user", "content": parts}]
    flat = {"type": "function", **function("find_order")["function"]}
    with sdk.responses.stream(**asked, input=items, tools=[flat]) as stream:
        first = stream.get_final_response()
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": "There."}
        for call in first.output[1:]
    ]
    raw = sdk.responses.with_raw_response.create(**asked, input=[*items, *first.output, *results])

    assert first.output_text == PREAMBLE
    assert Response.model_validate_json(raw.text).output_text == "There. There."
    assert THOUGHT not in first.model_dump_json(warnings=False) + server.log


def test_the_example(shop, base_url, service):
    finished = subprocess.run(
        [sys.executable, CHECKOUT / "examples/callers/support_chat.py"],
        input="Where is A-1042?\n",
        env=os.environ | {"OPENAI_BASE_URL": base_url, "OPENAI_API_KEY": service.token},
        capture_output=True,
        text=True,
    )

    assert '"expected": "Friday"' in finished.stdout, finished.stderr


def test_a_stop_cannot_cut_the_reasoning_loose(site, sdk, provider):
    site.ok("provider", "update", "acme", "--reasoning-first")
    provider.answers(THOUGHT)

    with pytest.raises(openai.InternalServerError, match="blank"):
        sdk.chat.completions.create(**DIGEST, stop="</think>")
