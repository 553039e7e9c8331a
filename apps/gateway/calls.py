"""What goes to a provider and what comes back, in no protocol's own terms."""

from typing import Annotated, Any, Literal

import msgspec

from apps.gateway.manifest import Provider
from apps.packages.content import Message
from qinglong.core.refusals import Reason, Refusal, Spent

TokenCount = Annotated[int, msgspec.Meta(ge=0, le=10**9)]

Finish = Literal["stop", "length", "content_filter", "tool_call", "unknown"]


class Call(msgspec.Struct, frozen=True, kw_only=True):
    provider: Provider
    model: str
    messages: list[Message]
    max_output_tokens: int
    max_output_bytes: int
    temperature: float | None = None
    output_schema: dict[str, Any] | None = None
    stream: bool = False


class Usage(msgspec.Struct, frozen=True):
    input_tokens: int
    output_tokens: int

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def known_usage(input_tokens: int, output_tokens: int) -> Usage | None:
    """A server that does not count says zero, which no budget may believe."""
    return Usage(input_tokens, output_tokens) if input_tokens or output_tokens else None


class Reply(msgspec.Struct, kw_only=True):
    """Filled in as the answer arrives. No usage means unknown, never zero."""

    text: str = ""
    finish: Finish | None = None
    usage: Usage | None = None
    echoed_model: str | None = None


class Failure(Refusal):
    """A call that gave no answer. It knows whether it was billed, and how much if it was told."""

    spent: Spent

    def __init__(
        self,
        reason: Reason,
        message: str,
        *,
        spent: Spent = Spent.MAYBE,
        hint: str | None = None,
        retry_after_seconds: int | None = None,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(
            reason, message, hint=hint, spent=spent, retry_after_seconds=retry_after_seconds
        )
        self.usage = usage


def bad_reply(problem: str) -> Failure:
    return Failure(Reason.PROVIDER_BAD_REPLY, f"The provider's reply {problem}.")
