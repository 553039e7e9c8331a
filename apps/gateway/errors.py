"""A provider's errors, in our own words: its text can quote the key or the prompt."""

import math
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime

import msgspec

from apps.gateway.calls import Call, Failure
from qinglong.core.refusals import Reason, Spent

MAX_RETRY_AFTER_SECONDS = 3600

_FILTER_WORDS = ("filter", "inspection", "policy", "moderation", "safety")
_NO_CREDIT = {"insufficient_quota", "arrearage"}
_TOO_LONG = {"context_length_exceeded", "exceed_context_size_error"}


class ProviderError(msgspec.Struct, frozen=True):
    """An error reply, kept only to be classified. Nothing of it may be shown or stored."""

    status: int
    labels: frozenset[str]
    text: str

    def __repr__(self) -> str:
        return f"ProviderError({self.status})"

    @classmethod
    def parse(cls, status: int, body: bytes) -> "ProviderError":
        try:
            document = msgspec.json.decode(body)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            document = None
        match document:
            case {"error": dict(error)} | [{"error": dict(error)}, *_] | dict(error):
                labels = (str(error.get(field)).lower() for field in ("type", "code", "status"))
                return cls(status, frozenset(labels), str(error.get("message", "")).lower())
        return cls(status, frozenset(), "")

    @property
    def is_too_long(self) -> bool:
        return bool(self.labels & _TOO_LONG) or self.text.startswith("prompt is too long")

    @property
    def is_filter(self) -> bool:
        """A filter can answer 400 after the model has run."""
        named = any(word in label for label in self.labels for word in _FILTER_WORDS)
        return named or "content filter" in self.text or "content management" in self.text


def failure_for(
    error: ProviderError,
    call: Call,
    headers: Mapping[str, str],
    is_validation: Callable[[ProviderError], bool],
) -> Failure:
    name, status = call.provider.name, error.status
    if status == 429 and not error.labels & _NO_CREDIT:
        return Failure(
            Reason.PROVIDER_RATE_LIMITED,
            f"Provider {name} is limiting the rate of calls (HTTP 429).",
            spent=Spent.NO,
            hint="Send the same request id again later.",
            retry_after_seconds=_retry_after_seconds(headers),
        )
    problem, hint = _explain(error, call)
    message = f"Provider {name} {problem} (HTTP {status})."
    if status in {401, 402, 403, 404, 407, 413, 422, 429} or (
        status == 400 and is_validation(error)
    ):
        return Failure(Reason.PROVIDER_REJECTED, message, spent=Spent.NO, hint=hint)
    return Failure(Reason.OUTCOME_UNKNOWN, f"{message} The model may have run.", hint=hint)


def error_inside_reply() -> Failure:
    return Failure(Reason.OUTCOME_UNKNOWN, "The provider took the call, then reported an error.")


def cut_short() -> Failure:
    return Failure(Reason.OUTCOME_UNKNOWN, "The provider's stream ended before the answer did.")


def _explain(error: ProviderError, call: Call) -> tuple[str, str | None]:
    name, status = call.provider.name, error.status
    fix_url = (
        f"Check the base URL, which often ends in /v1: ql3 provider update {name} --base-url URL"
    )
    if status == 401 or (status == 400 and "api key" in error.text):
        return "rejected the key", f"ql3 provider set-key {name}"
    if status == 402 or error.labels & _NO_CREDIT:
        return "has no credit left for this account", "Top up the account."
    if status == 403:
        return "denies this key access", "Check the key's permissions and region."
    if status == 407:
        return "lies behind a proxy that refuses us", f"ql3 provider update {name} --proxy-stdin"
    if "response_format" in error.text:
        fix = f"ql3 provider update {name} --structured-output json"
        return "does not take a schema for its answer", fix
    if status == 413 or error.is_too_long:
        return "finds the prompt too long", "Send less, or lower --max-output-tokens."
    if error.is_filter:
        return "blocked the request with a content filter", None
    if "max_completion_tokens" in error.text:
        field = "--token-limit-field max_completion_tokens"
        return "wants the token limit under another name", f"ql3 provider update {name} {field}"
    if status in {400, 404, 422} and _blames_model(error):
        return f"does not know model {call.model}", f"ql3 provider update {name} --model MODEL"
    if status in {404, 405} or 300 <= status < 400:
        return "has no such API at its URL", fix_url
    if status in {400, 422}:
        return "rejected the request", f"ql3 provider check {name}"
    return "failed", None


def _blames_model(error: ProviderError) -> bool:
    if error.labels & {"model_not_found", "deploymentnotfound"}:
        return True
    absent = ("exist", "not found", "invalid", "unknown", "not a valid")
    return "model" in error.text and (error.status == 404 or any(w in error.text for w in absent))


def _retry_after_seconds(headers: Mapping[str, str]) -> int | None:
    text = headers.get("retry-after", "")
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif text[:1].isdigit():
            seconds = float(text)
        else:
            seconds = parsedate_to_datetime(text).timestamp() - time.time()
        return max(1, min(math.ceil(seconds), MAX_RETRY_AFTER_SECONDS))
    except (ValueError, OverflowError):
        return None
