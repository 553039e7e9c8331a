"""A provider's errors, in our own words: its text can quote the key or the prompt."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from fnmatch import fnmatch
from typing import Any

import msgspec

from apps.gateway.calls import (
    Call,
    Failure,
    OutputLimitReached,
    PromptTooLong,
    UnexplainedFailure,
    Usage,
)
from apps.gateway.causes import (
    GENERATION_REJECTED,
    NO_SUCH_API,
    OUTPUT_LIMIT_REACHED,
    OVERLOADED,
    SIGNS,
    TOO_LONG,
    Cause,
    Sign,
)
from apps.gateway.protocols.openai import read_usage
from apps.providers.manifest import Provider
from qinglong.core.refusals import TEMPORARY_REASONS, Reason, Spent

MAX_RETRY_AFTER_SECONDS = 3600
_OVERLOAD_STATUSES = {503, 529}
# The provider gave up waiting, perhaps for its own model.
_TIMEOUT_STATUSES = {408, 499}
_TOKEN_COUNT = re.compile(r"\b([1-9][0-9]{2,7})(?= (?:input )?tokens| maximum)")


class ProviderError(msgspec.Struct, frozen=True):
    """An error reply, kept only to be classified. Nothing of it may be shown or stored."""

    status: int
    labels: str = ""
    text: str = ""
    # A proxy's page or bare message is not.
    is_providers_own: bool = False
    usage: Usage | None = None

    def __repr__(self) -> str:
        return f"ProviderError({self.status})"

    @classmethod
    def parse(cls, status: int, body: bytes) -> "ProviderError":
        try:
            document = msgspec.json.decode(body)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return cls(status)
        match document:
            case [dict(document), *_] | dict(document):
                return cls._from_object(status, document)
        return cls(status)

    @classmethod
    def _from_object(cls, status: int, document: dict[str, Any]) -> "ProviderError":
        inner = document.get("error")
        parts = [document, inner]
        if isinstance(inner, dict):
            parts += [inner.get("details"), inner.get("metadata")]
        fields = {
            name.lower(): value
            for part in parts
            if isinstance(part, dict)
            for name, value in part.items()
            if value is not None
        }
        labels = [fields.get(name, "") for name in _LABEL_FIELDS]
        labels += [f"param:{fields.get('param')}", *fields.keys() & {"failed_generation"}]
        texts = [inner if isinstance(inner, str) else "", *map(fields.get, _TEXT_FIELDS)]
        return cls(
            status,
            labels=" ".join(map(str, labels)).lower(),
            text=" ".join(str(text) for text in texts if text).lower(),
            is_providers_own=bool(inner) or document.get("object") == "error",
            usage=read_usage(fields.get("usage")),
        )

    def shows(self, sign: Sign, provider: Provider) -> bool:
        in_labels = any(label in self.labels for label in sign.labels)
        in_text = any(phrase in self.text for phrase in sign.phrases)
        return (
            (in_labels or in_text or not (sign.labels or sign.phrases))
            and self.status in sign.statuses
            and fnmatch(provider.host, sign.hosts)
            and sign.api in (None, provider.api)
        )


_LABEL_FIELDS = ("type", "code", "status", "error_code", "error_type")
_TEXT_FIELDS = ("message", "detail", "raw")


def failure_for(error: ProviderError, call: Call, headers: Mapping[str, str]) -> Failure:
    status, retry_after_seconds = error.status, _retry_after_seconds(headers)
    if status in _OVERLOAD_STATUSES and (error.is_providers_own or "retry-after" in headers):
        return _named(OVERLOADED, error, call, retry_after_seconds)
    if not 400 <= status < 500 or status in _TIMEOUT_STATUSES:
        is_redirect = status < 400
        problem = NO_SUCH_API.problem if is_redirect else "failed"
        return Failure(
            Reason.OUTCOME_UNKNOWN,
            f"Provider {call.provider.name} {problem} (HTTP {status}). The model may have run.",
            hint=NO_SUCH_API.fix(call) if is_redirect else "To try again, use a new request id.",
            is_free=True,
        )
    if sign := next((sign for sign in SIGNS if error.shows(sign, call.provider)), None):
        return _named(sign.cause, error, call, retry_after_seconds)
    if error.usage and error.usage.output_tokens:
        return _named(GENERATION_REJECTED, error, call, None)
    message = f"Provider {call.provider.name} rejected the request (HTTP {status})."
    return UnexplainedFailure(Reason.PROVIDER_REJECTED, message, spent=Spent.NO)


def _named(
    cause: Cause, error: ProviderError, call: Call, retry_after_seconds: int | None
) -> Failure:
    problem = cause.problem.format(model=call.model)
    message = f"Provider {call.provider.name} {problem} (HTTP {error.status})."
    if cause.may_follow_work:
        message += " The model may have run."
        kind = OutputLimitReached if cause is OUTPUT_LIMIT_REACHED else Failure
        return kind(cause.reason, message, hint=cause.fix(call), usage=error.usage)
    if cause is TOO_LONG:
        too_long = PromptTooLong(cause.reason, message, spent=Spent.NO, hint=cause.fix(call))
        too_long.share_that_fits = _share_that_fits(error.text)
        return too_long
    return Failure(
        cause.reason,
        message,
        spent=Spent.NO,
        hint=cause.fix(call),
        retry_after_seconds=retry_after_seconds if cause.reason in TEMPORARY_REASONS else None,
    )


def _share_that_fits(text: str) -> float | None:
    """Providers name the limit and the size first, in either order."""
    counts = [int(each) for each in _TOKEN_COUNT.findall(text)[:2]]
    return min(counts) / max(counts) if len(set(counts)) == 2 else None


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
