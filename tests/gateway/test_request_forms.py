"""Requests in the forms that providers take."""

import pytest

from tests.support.site import CHECKOUT

pytestmark = pytest.mark.sqlite


def with_fields(*fields):
    return (
        "---\noutput:\n  schema:\n" + "".join(f"    {each}\n" for each in fields) + "---\n{{text}}"
    )


def sent_to_anthropic(site, provider, source):
    site.ok("provider", "update", "acme", "--api", "anthropic")
    site.publish_dotprompt(source)
    site.execute()
    return provider.calls[-1].body


def test_anthropic_gets_a_system_only_prompt_as_the_users(site, provider):
    body = sent_to_anthropic(site, provider, '{{role "system"}}Shorten {{text}}')

    assert (body["messages"], "system" in body) == (
        [{"role": "user", "content": "Shorten Hi"}],
        False,
    )


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_an_enum_is_sent_as_a_strict_schema(site, provider, api):
    site.ok("provider", "update", "acme", "--api", api)
    site.ok("package", "publish", CHECKOUT / "examples/ops")

    site.run("prompt", "execute", "ops/triage-alert", "-p", "alert=Disk")

    body = provider.calls[0].body
    asked = (
        body["response_format"]["json_schema"]
        if api == "openai"
        else body["output_config"]["format"]
    )
    assert asked.get("strict", api == "anthropic") is True
    assert asked["schema"]["properties"]["action"]["type"] == "string"


def test_anthropic_gets_optional_fields_without_unions(site, provider):
    fields = [f"f{number}?: string" for number in range(17)]

    body = sent_to_anthropic(site, provider, with_fields("mood?(enum): [up, down]", *fields))

    properties = body["output_config"]["format"]["schema"]["properties"]
    assert properties.pop("mood") == {"type": "string", "enum": ["up", "down"]}
    assert list(properties.values()) == [{"type": "string"}] * 17


def test_anthropic_gets_a_nullable_enum_without_a_list_of_types(site, provider):
    body = sent_to_anthropic(site, provider, with_fields("mood(enum): [up, null]"))

    assert body["output_config"]["format"]["schema"]["properties"]["mood"] == {"enum": ["up", None]}


def test_a_schema_past_anthropics_limits_goes_in_words(site, provider):
    body = sent_to_anthropic(site, provider, with_fields(*(f"f{n}?: string" for n in range(25))))

    assert ("output_config" in body, "f24" in body["messages"][0]["content"]) == (False, True)


@pytest.mark.parametrize(
    "model", ["@cf/meta/llama-3.1-8b", "~vendor/model-latest", "/models/qwen3-8b"]
)
def test_a_models_name_is_sent_as_given(site, provider, model):
    site.ok("provider", "update", "acme", "--add-model", model)
    site.ok("provider", "price", "acme", model, "--input", "1", "--output", "1")
    site.publish_dotprompt(f"---\nmodel: 'acme/{model}'\n---\n{{{{text}}}}")

    site.execute()
    site.execute("--model", model, request_id="req-2")

    assert [call.body["model"] for call in provider.calls] == [model] * 2


@pytest.mark.parametrize(
    ("host", "limit_field", "asks_for_usage"),
    [
        ("api.mistral.ai", "max_tokens", False),
        ("api.groq.com", "max_completion_tokens", True),
        ("api.together.xyz", "max_tokens", True),
        ("us-central1-aiplatform.googleapis.com", "max_tokens", True),
        ("bedrock-runtime.us-east-1.amazonaws.com", "max_completion_tokens", True),
    ],
)
def test_a_known_host_gets_its_own_form(site, provider, host, limit_field, asks_for_usage):
    # The fake stands in as the proxy, so the host is only named and never reached.
    words = [
        "--base-url",
        f"http://{host}/v1",
        "--allow-http",
        "--proxy",
        provider.url.removesuffix("/v1"),
    ]
    site.ok("provider", "add", "hosted", *words, "--model", "m9", "--no-key")

    assert site.execute("--provider", "hosted", "--stream").status == 0

    [call] = provider.calls
    assert (limit_field in call.body, "stream_options" in call.body) == (True, asks_for_usage)
