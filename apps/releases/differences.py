"""How two generations differ for their callers."""

from collections.abc import Iterator
from typing import NamedTuple

from apps.packages.content import Package, Prompt
from qinglong.core.refusals import Reason, Refusal

RECENT_DAYS = 30
_MAX_LISTED = 20


class CallerDifference(NamedTuple):
    prompt_id: str
    text: str
    # Whether a request that the old generation takes may be refused by the new one.
    is_breaking: bool


def differences(old: Package, new: Package) -> list[CallerDifference]:
    """A prompt that only the new one has is none: nobody calls it yet."""
    return [
        CallerDifference(prompt.id, f"{old.name}/{prompt.id} {text}.", is_breaking)
        for prompt in old.prompts
        for text, is_breaking in _between(prompt, new.prompt(prompt.id))
    ]


def breaking_refusal(breaks: list[str]) -> Refusal:
    opening = f"This would break prompts that ran in the last {RECENT_DAYS} days."
    return Refusal(
        Reason.POLICY_REJECTED,
        listed(opening, breaks),
        hint='If their callers are ready, add --allow-breaking ("allowBreaking": true over HTTP).',
        code="breaking_change",
    )


def listed(opening: str, texts: list[str]) -> str:
    more = len(texts) - _MAX_LISTED
    return " ".join([opening, *texts[:_MAX_LISTED], *[f"And {more} more."] * (more > 0)])


def _between(old: Prompt, new: Prompt | None) -> Iterator[tuple[str, bool]]:
    if new is None:
        yield "is dropped", True
        return
    if new.locked and not old.locked:
        yield "is now locked", True
    had, has = ({each.name for each in prompt.tool_definitions} for prompt in (old, new))
    for name in sorted(has - had - {*old.caller_tools}):
        yield f"may now call the tool {name}", True
    if "*" not in new.caller_tools:
        for name in sorted({*old.caller_tools, *had} - {*new.caller_tools, *has}):
            yield f"no longer takes the tool {name}", True
    before, after = ({each.name: each for each in prompt.parameters} for prompt in (old, new))
    for name in sorted(before.keys() - after.keys()):
        yield f"drops the parameter {name}", True
    for name, now in after.items():
        was = before.get(name)
        if now.required and not (was and was.required):
            yield f"now needs the parameter {name}", True
        elif was is None:
            yield f"takes the new parameter {name}", False
        elif was.required != now.required:
            yield f"no longer needs the parameter {name}", False
        if was and was.is_media != now.is_media:
            yield f"takes {name} as {'media' if now.is_media else 'text'}", True
        if was and (old_type := old.type_of(was)) != (new_type := new.type_of(now)):
            yield f"takes {name} as {new_type}, not {old_type}", not _covers(new_type, old_type)


def _covers(new_type: str, old_type: str) -> bool:
    taken = set(new_type.split(" or "))
    taken |= {"integer"} if "number" in taken else set()
    return "any" in taken or set(old_type.split(" or ")) <= taken
