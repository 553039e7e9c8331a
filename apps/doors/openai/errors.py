"""Refusals in OpenAI's shape."""

from typing import Annotated

import msgspec

from apps.doors.rest.views import GuardedView
from qinglong.core.fields import about
from qinglong.core.refusals import Reason, Refusal, Spent

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class OpenAiError(msgspec.Struct):
    message: Annotated[str, about("What is wrong.")]
    type: Annotated[str, about("OpenAI's kind of error.")]
    param: Annotated[None, about("Always null.")]
    code: Annotated[Reason, about("Our reason. Match on this.")]
    hint: Annotated[str | None, about("What to do next.")]
    spent: Annotated[Spent | None, about("Whether the provider may have billed.")]


class OpenAiErrorBody(msgspec.Struct):
    error: Annotated[OpenAiError, about("The refusal.")]


class OpenAiView(GuardedView):
    def describe(self, refusal: Refusal) -> OpenAiErrorBody:
        usual = "server_error" if refusal.status >= 500 else "invalid_request_error"
        kind, hint = (
            _ERROR_TYPES.get(refusal.status, usual),
            refusal.hint_text(self.project_for_hints),
        )
        return OpenAiErrorBody(
            OpenAiError(refusal.message, kind, None, refusal.reason, hint, refusal.spent)
        )
