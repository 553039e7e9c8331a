"""Checking a model's answer against its prompt's output schema."""

import re
from typing import Any

from qinglong.core.documents import read_json
from qinglong.core.refusals import Reason, Refusal

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def check_answer(schema: dict[str, Any], text: str) -> str:
    """Return the JSON as the model wrote it, without the Markdown fence that some put round it."""
    answer = text.strip()
    if fenced := _FENCED.fullmatch(answer):
        answer = fenced[1].strip()
    try:
        value = read_json(answer, "The answer")
    except Refusal:
        raise _invalid("is not valid JSON") from None
    if schema:
        from apps.packages.schemas import fault

        if cause := fault(schema, value):
            raise _invalid(cause)
    return answer


def _invalid(cause: str) -> Refusal:
    hint = "Try a new request id, a higher --max-output-tokens, or another model."
    return Refusal(Reason.OUTPUT_INVALID, f"The model's answer {cause}.", hint=hint)
