"""Azure OpenAI: chat completions under another header, where the model is a deployment's name."""

from apps.gateway.protocols import openai
from apps.providers.manifest import Provider

url = openai.url
body = openai.body
read_whole = openai.read_whole
read_stream = openai.read_stream


def headers(provider: Provider, key: str | None) -> dict[str, str]:
    return {"api-key": key} if key else {}
