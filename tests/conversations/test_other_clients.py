"""Clients that others wrote, unmodified."""

import json
import os
import subprocess
from base64 import b64decode

import pytest

from tests.support.provider import ANSWER
from tests.support.site import SCRIPTS
from tests.support.strict_provider import PNG

pytestmark = [pytest.mark.sqlite, pytest.mark.slow]


def output_of(*words, **options):
    finished = subprocess.run(
        words, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("use_responses_api", [False, True])
def test_langchain_runs_a_tool_loop(shop, base_url, service, streaming, use_responses_api):
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    @tool
    def find_order(number: str) -> str:
        """Look an order up."""
        return number[:6]

    settings = {"streaming": streaming, "use_responses_api": use_responses_api}
    model = ChatOpenAI(model="support/chat", base_url=base_url, api_key=service.token, **settings)
    model, messages = model.bind_tools([find_order]), [("system", "Be kind."), ("human", "Where?")]

    calling = model.invoke(messages)
    answer = model.invoke([*messages, calling, *map(find_order.invoke, calling.tool_calls)])

    assert answer.text == "marker A-1042"


def test_the_vercel_ai_sdk_runs_a_tool_loop(shop, base_url, service, node_folder):
    printed = output_of("node", "vercel.mjs", base_url, service.token, cwd=node_folder)

    assert json.loads(printed) == ["marker A-1042"] * 6


def test_llm_chats_calls_a_tool_and_attaches_an_image(shop, base_url, service, provider, tmp_path):
    usual = {"api_base": base_url, "api_key_name": "ql3", "vision": True, "supports_tools": True}
    models = [
        usual | {"model_id": each, "model_name": each} for each in ("notes/digest", "support/chat")
    ]
    (tmp_path / "extra-openai-models.yaml").write_text(json.dumps(models))
    (tmp_path / "keys.json").write_text(json.dumps({"ql3": service.token}))
    (tmp_path / "shot.png").write_bytes(b64decode(PNG))

    def llm(*words):
        environment = os.environ | {"LLM_USER_PATH": str(tmp_path)}
        return output_of(SCRIPTS / "llm", *words, env=environment, cwd=tmp_path)

    assert llm("-m", "notes/digest", "-a", "shot.png", "What is this?") == f"{ANSWER}\n"
    assert llm("--continue", "--no-stream", "Are you sure?") == f"{ANSWER}\n"
    assert PNG in str(provider.calls[1].body["messages"][0])
    finder = "def find_order(number: str):\n    return number[:6]"
    assert "marker A-1042" in llm("-m", "support/chat", "--functions", finder, "Where?")
