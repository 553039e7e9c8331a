"""From a prompt and a caller's values to the messages that a provider gets."""

from collections.abc import Mapping
from typing import Any

from apps.packages import json_prompts
from apps.packages.content import Message, Package, Prompt
from qinglong.core.identifiers import PARAMETER_NAME
from qinglong.core.refusals import Reason, Refusal


def render(
    package: Package, prompt: Prompt, values: Mapping[str, Any], *, max_bytes: int
) -> list[Message]:
    _check_names(package, prompt, values)
    for name, value in values.items():
        if not isinstance(value, str):
            raise Refusal(Reason.INVALID_PARAMETER, f"Parameter {name} must be a string.")
    if json_prompts.filled_bytes(prompt.template, values) + len("user") > max_bytes:
        raise Refusal(
            Reason.INPUT_TOO_LARGE,
            f"The prompt, filled in, is larger than the limit of {max_bytes} bytes.",
            hint="Send less, or raise the limit: ql3 provider policy --max-input-bytes N",
        )
    text = json_prompts.fill(prompt.template, values)
    if not text:
        raise Refusal(Reason.INVALID_PARAMETER, "With these parameters the prompt is empty.")
    return [Message("user", text)]


def _check_names(package: Package, prompt: Prompt, values: Mapping[str, Any]) -> None:
    hint = f"ql3 prompt inspect {package.name}"
    declared = {parameter.name for parameter in prompt.parameters}
    for name in values:
        if name not in declared:
            # What is not shaped like a name may be a value in the wrong place.
            which = name if PARAMETER_NAME.fits(name) else "of such a name"
            message = f"Prompt {prompt.id} has no parameter {which}."
            raise Refusal(Reason.UNKNOWN_PARAMETER, message, hint=hint)
    missing = [each.name for each in prompt.parameters if each.required and each.name not in values]
    if missing:
        message = f"Prompt {prompt.id} needs a value for {', '.join(missing)}."
        raise Refusal(Reason.MISSING_PARAMETER, message, hint=hint)
