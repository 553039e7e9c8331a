"""Azure OpenAI: chat completions under another header, where the model is a deployment's name."""

from apps.gateway.errors import ProviderError
from apps.gateway.manifest import Provider
from apps.gateway.protocols import openai

PATH = openai.PATH
body = openai.body
read_whole = openai.read_whole
read_stream = openai.read_stream


def headers(provider: Provider, key: str | None) -> dict[str, str]:
    return {"api-key": key} if key else {}


def is_validation(error: ProviderError) -> bool:
    # Azure bills a prompt that is over the input limit.
    return openai.is_validation(error) and not error.is_too_long
