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


def test_a_model_is_found_only_if_it_is_listed(site, sdk):
    for name in ("gone", "hidden"):
        site.publish(name=name)
    site.ok("package", "withdraw", "gone")
    site.ok("access", "grant", "service", "operator", "--only", "notes", "--only", "gone")

    assert sdk.models.retrieve("notes/digest").id == "notes/digest"
    for model in ("gone/digest", "hidden/digest", "notes/other", "notes", "no\0tes/digest"):
        with pytest.raises(openai.NotFoundError, match="no prompt of that name"):
            sdk.models.retrieve(model)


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
    with pytest.raises(openai.BadRequestError, match="does not fit the schema"):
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

    with pytest.raises(openai.BadRequestError, match="blank") as raised:
        sdk.chat.completions.create(**DIGEST, stop="</think>")

    assert THOUGHT not in raised.value.response.text


def named(*names):
    return [{"type": "function", "function": {"name": name}} for name in names]


def offered(call):
    return [tool["function"]["name"] for tool in call.body.get("tools", [])]


def test_tools_that_an_app_adds_to_every_chat_are_left_out(sdk, provider):
    tools = named(*(f"builtin_{number}" for number in range(30)))

    raw = sdk.chat.completions.with_raw_response.create(**DIGEST, tools=tools, tool_choice="auto")

    assert raw.parse().choices[0].message.content == ANSWER
    assert raw.headers["ql3-warning"].endswith("builtin_0, builtin_1, builtin_2 and 27 more.")
    assert provider.calls[0].body.keys() == {"model", "messages", "max_tokens", "stream"}


def test_a_tool_that_is_not_allowed_cannot_be_forced(shop, sdk, provider):
    only_erase = {"mode": "required", "tools": named("erase")}
    forcing = ["required", *named("erase"), {"type": "allowed_tools", "allowed_tools": only_erase}]
    request = {"model": "support/chat", "messages": [user("Hi")]}

    for choice in forcing:
        with pytest.raises(openai.UnprocessableEntityError, match="define the tool erase"):
            sdk.chat.completions.create(**request, tools=named("erase"), tool_choice=choice)
    sdk.chat.completions.create(
        **request, tools=named("erase", "find_order"), tool_choice="required"
    )

    assert list(map(offered, provider.calls)) == [["find_order"]]


def test_allowed_tools_are_the_only_ones_offered(site, sdk, provider):
    own = "toolDefs: [{name: own, inputSchema: {x: string}}]"
    site.publish_dotprompt(f'---\ntools: ["*"]\n{own}\n---\n{{{{text}}}}')
    flat = [{"type": "function", "name": name} for name in "ab"]
    only_b = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": named("b")}}
    only_a = {"type": "allowed_tools", "mode": "auto", "tools": flat[:1]}

    sdk.chat.completions.create(**DIGEST, tools=named("a", "b"), tool_choice=only_b)
    sdk.responses.create(model="notes/digest", input="Hi", tools=flat, tool_choice=only_a)

    assert list(map(offered, provider.calls)) == [["b"], ["a"]]
    assert [call.body.get("tool_choice") for call in provider.calls] == ["required", None]
    site.publish_dotprompt(f'---\nlocked: true\ntools: ["*"]\n{own}\n---\n{{{{text}}}}')
    with pytest.raises(openai.UnprocessableEntityError, match="cannot change its tool choice"):
        sdk.responses.create(model="notes/digest", input="Hi", tools=flat, tool_choice=only_a)


def test_verbosity_reaches_the_model(sdk, provider):
    sdk.chat.completions.create(**DIGEST, verbosity="low")
    sdk.responses.create(model="notes/digest", input="Hi", text={"verbosity": "high"})
    sdk.chat.completions.create(**DIGEST, verbosity="medium")

    assert [call.body.get("verbosity") for call in provider.calls] == ["low", "high", None]


@pytest.mark.parametrize("text", ["", "<think>The user", '{"urg'])
def test_an_answer_that_the_callers_own_limit_cuts_is_no_failure(site, sdk, api, provider, text):
    site.publish_dotprompt("---\noutput:\n  schema:\n    urgent: boolean\n---\n{{text}}")
    provider.answers(text, finish="length")
    shown = text if text.startswith("{") else ""

    whole = sdk.chat.completions.create(**DIGEST, max_tokens=5)
    chunks = list(sdk.chat.completions.create(**DIGEST, max_tokens=5, stream=True))
    pinging = {"model": "notes/digest", "input": "ping", "max_output_tokens": 5}
    events = list(sdk.responses.create(**pinging, stream=True))

    assert whole.choices[0].finish_reason == "length"
    assert whole.choices[0].message.content == shown
    assert whole.usage.total_tokens == 15
    assert chunks[-1].choices[0].finish_reason == "length"
    assert events[-1].response.incomplete_details.reason == "max_output_tokens"
    assert events[-1].response.output_text == shown
    with pytest.raises(openai.BadRequestError):
        sdk.chat.completions.create(**DIGEST)
    assert api.execute(maxOutputTokens=5).status_code == 502


def test_a_blank_answer_after_a_tools_result_ends_the_turn(sdk, provider):
    provider.answers("")
    items = [
        user("Note that."),
        {"type": "function_call", "call_id": "1", "name": "note", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "Noted."},
    ]

    with sdk.responses.stream(model="notes/digest", input=items) as stream:
        response = stream.get_final_response()

    assert response.status == "completed"
    assert [item.content[0].text for item in response.output] == [""]
