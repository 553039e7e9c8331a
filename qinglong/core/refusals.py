"""The one error type that every door shows, and its hints."""

import shlex
from enum import StrEnum
from pathlib import Path

import msgspec

from qinglong.core.redaction import without_secrets


class Suggestion(msgspec.Struct, frozen=True):
    """A hint to run a command. A door renders it, since only it knows the caller's project."""

    lead: str
    # What follows `ql3`.
    words: tuple[str, ...]
    acts_on_project: bool


Hint = str | Suggestion


def suggest(command: str, *arguments: object, lead: str = "") -> Suggestion:
    """`command` is split at spaces. Each of `arguments` stays one word, whatever it holds."""
    return Suggestion(lead, (*command.split(), *map(str, arguments)), acts_on_project=False)


def suggest_in_project(command: str, *arguments: object, lead: str = "") -> Suggestion:
    return msgspec.structs.replace(suggest(command, *arguments, lead=lead), acts_on_project=True)


def how_to_install(extra: str) -> str:
    return (
        f'In the clone: pipx install --force ".[{extra}]", or pip install ".[{extra}]" in a venv. '
        f'With no clone, install "FILE.whl[{extra}]" or "qinglong-prompts[{extra}] @ git+URL".'
    )


def render_hint(hint: Hint, project_id: str | None = None) -> str:
    """Text that is safe to paste. Pass no project where the command would pick the right one."""
    if isinstance(hint, str):
        return hint
    flag = ["--project", project_id] if hint.acts_on_project and project_id else []
    return f"{hint.lead} {shlex.join(['ql3', *hint.words, *flag])}".lstrip()


def project_to_name(project_id: str | None, implied: str = "default") -> str | None:
    """Without --project, a pasted `set-key` could overwrite the key of another project."""
    return None if project_id == implied == "default" else project_id


class Reason(StrEnum):
    """Why a request was refused. Programs match on these, so a value never changes."""

    http_status: int

    def __new__(cls, value: str, http_status: int = 0) -> "Reason":
        member = str.__new__(cls, value)
        member._value_ = value
        member.http_status = http_status
        return member

    #: The request, or a file that it names, is malformed.
    INVALID_REQUEST = "invalid_request", 400
    #: A required parameter has no value. The message names it.
    MISSING_PARAMETER = "missing_parameter", 400
    #: The prompt has no such parameter. The message names it.
    UNKNOWN_PARAMETER = "unknown_parameter", 400
    #: A value does not fit its parameter's schema. The message names the parameter.
    INVALID_PARAMETER = "invalid_parameter", 400
    #: The request has no valid token.
    AUTHENTICATION_REQUIRED = "authentication_required", 401
    #: Your role does not allow this, or the project is not yours.
    FORBIDDEN = "forbidden", 403
    #: The project has no such package.
    PACKAGE_NOT_FOUND = "package_not_found", 404
    #: The package has no such prompt.
    PROMPT_NOT_FOUND = "prompt_not_found", 404
    #: The project has no such run.
    EXECUTION_NOT_FOUND = "execution_not_found", 404
    #: The project has no such kept answer.
    OUTPUT_NOT_FOUND = "output_not_found", 404
    #: The package was withdrawn. Publish it again to run it.
    PACKAGE_WITHDRAWN = "package_withdrawn", 409
    #: The request id was used for another request, or what you meant to change has moved.
    REQUEST_CONFLICT = "request_conflict", 409
    #: A request with this id is still running.
    IN_PROGRESS = "in_progress", 409
    #: The project's policy does not allow this, or a release would break its callers.
    POLICY_REJECTED = "policy_rejected", 422
    #: The input is larger than the policy allows, or too large for a whole budget.
    INPUT_TOO_LARGE = "input_too_large", 422
    #: A budget has no room for the call until its window resets. Nothing was spent.
    BUDGET_EXHAUSTED = "budget_exhausted", 429
    #: The server is too busy to take the request. Nothing was spent.
    CAPACITY_EXCEEDED = "capacity_exceeded", 429
    #: The provider's rate limit was reached. Nothing was spent.
    PROVIDER_RATE_LIMITED = "provider_rate_limited", 429
    #: The provider refused: a wrong key, model or setting, no credit, a long prompt or a filter.
    PROVIDER_REJECTED = "provider_rejected", 502
    #: The provider's reply held no usable answer.
    PROVIDER_BAD_REPLY = "provider_bad_reply", 502
    #: The answer or a tool call is not what the prompt asked for, such as JSON of its schema.
    OUTPUT_INVALID = "output_invalid", 502
    #: No answer came, and the model may have run.
    OUTCOME_UNKNOWN = "outcome_unknown", 502
    #: The provider could not be reached, so the call never left.
    PROVIDER_UNREACHABLE = "provider_unreachable", 503
    #: The provider was overloaded, and turned the call away.
    PROVIDER_OVERLOADED = "provider_overloaded", 503
    #: The project has no provider, or no usable key for it.
    PROVIDER_NOT_CONFIGURED = "provider_not_configured", 503
    #: Execution is switched off. `ql3 feature activate` turns it on.
    AI_INACTIVE = "ai_inactive", 503
    #: The database or a key file failed.
    UNAVAILABLE = "unavailable", 503
    #: The timeout passed.
    DEADLINE_EXCEEDED = "deadline_exceeded", 504


class Spent(StrEnum):
    """Whether the provider may have billed for an attempt. Only NO frees its request id."""

    YES = "yes"
    NO = "no"
    MAYBE = "maybe"


class Blame(StrEnum):
    """Whether a request with other values could succeed, or every request would fail alike."""

    INPUT = "input"
    SETUP = "setup"


# A reason that is not here blames the input, unless its refusal says otherwise.
_SETUP_REASONS = frozenset(
    {
        Reason.AUTHENTICATION_REQUIRED,
        Reason.FORBIDDEN,
        Reason.PACKAGE_NOT_FOUND,
        Reason.PROMPT_NOT_FOUND,
        Reason.PACKAGE_WITHDRAWN,
        Reason.POLICY_REJECTED,
        Reason.BUDGET_EXHAUSTED,
        Reason.CAPACITY_EXCEEDED,
        Reason.PROVIDER_RATE_LIMITED,
        Reason.PROVIDER_UNREACHABLE,
        Reason.PROVIDER_OVERLOADED,
        Reason.PROVIDER_NOT_CONFIGURED,
        Reason.AI_INACTIVE,
        Reason.UNAVAILABLE,
    }
)

TEMPORARY_REASONS = frozenset(
    {
        Reason.IN_PROGRESS,
        Reason.CAPACITY_EXCEEDED,
        Reason.PROVIDER_RATE_LIMITED,
        Reason.PROVIDER_UNREACHABLE,
        Reason.PROVIDER_OVERLOADED,
    }
)


class Refusal(Exception):
    """An expected failure.

    The message and hint never hold a parameter value, template text, provider text, key, token
    or server path. A file to blame goes in `path`, which only a command run by flags shows.
    `code` and `status` override what an HTTP route would derive from the reason.
    `can_resend` says that the run failed with an error reply that was charged no tokens.
    """

    def __init__(
        self,
        reason: Reason,
        message: str,
        *,
        hint: Hint | None = None,
        spent: Spent | None = None,
        blame: Blame | None = None,
        can_resend: bool = False,
        retry_after_seconds: int | None = None,
        path: Path | None = None,
        code: str | None = None,
        status: int | None = None,
    ) -> None:
        self.reason = reason
        self.message = without_secrets(message)
        self.hint = hint
        self.spent = spent
        self.blame = blame or (Blame.SETUP if reason in _SETUP_REASONS else Blame.INPUT)
        self.can_resend = can_resend
        self.retry_after_seconds = retry_after_seconds
        self.path = path
        self.code = code
        self.status = status or reason.http_status
        super().__init__(self.message)

    def hint_text(self, project_id: str | None = None) -> str | None:
        return without_secrets(render_hint(self.hint, project_id)) if self.hint else None

    def document(
        self, code: str, project_id: str | None = None, *, closed: bool = False
    ) -> dict[str, object]:
        """`project_id` is for the hint's command. QingLong's own forms are `closed`."""
        fields: dict[str, object] = {
            "code": code,
            "reason": self.reason,
            "message": self.message,
            "hint": self.hint_text(project_id),
        }
        if self.spent is not None:
            fields["spent"] = self.spent
            if not closed:
                fields |= {"blame": self.blame, "canResend": self.can_resend}
        return fields


def invalid(message: str, *, hint: Hint | None = None) -> Refusal:
    return Refusal(Reason.INVALID_REQUEST, message, hint=hint)
