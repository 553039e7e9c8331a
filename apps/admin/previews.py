"""Showing an author what a model would get from a draft."""

from itertools import islice
from typing import Any

from django.utils.translation import gettext as _

from apps.formats.content import Package, Parameter, Prompt
from apps.formats.json_prompts import read_json_prompt
from apps.formats.reading import MAX_PROBLEMS_SHOWN, Reading
from apps.formats.rendering import render
from apps.formats.rules import Remark, is_partial, prompt_id_from
from apps.formats.turns import read_turn
from qinglong.core.documents import MAX_BODY_BYTES
from qinglong.core.text import INVISIBLE

_ANY_IMAGE = "data:image/png;base64,BASE64"
_SAMPLES = {"boolean": True, "integer": 1, "number": 1, "array": [], "object": {}}


def prompt_at(path: str, reading: Reading) -> Prompt | None:
    if not path.startswith("prompts/") or is_partial(path) or path not in reading.texts:
        return None
    is_json = path.endswith(".json")
    prompt_id = read_json_prompt(reading.texts[path]).id if is_json else prompt_id_from(path)
    return reading.package.prompt(prompt_id)


def preview(
    package: Package, prompt: Prompt, values: dict[str, Any]
) -> list[tuple[str, list[str | None]]]:
    """Each message's role and parts, with None for media. A missing value gets a stand-in."""
    stand_ins = {each.name: _stand_in(prompt, each) for each in prompt.parameters if each.required}
    given = {each.name: values[each.name] for each in prompt.parameters if each.name in values}
    turn = read_turn(prompt.parameters, stand_ins | given, [])
    return [
        (each.role, [part.strip("\n") if isinstance(part, str) else None for part in each.parts])
        for each in render(package, prompt, turn, max_bytes=MAX_BODY_BYTES)
    ]


def invisible_characters(path: str, files: dict[str, str]) -> list[Remark]:
    """A text area cannot show them."""
    message = _("A model reads the invisible character %s. Click here to select it.")
    remarks = (
        Remark(path, number, message % found[0])
        for number, line in enumerate(files.get(path, "").split("\n"), 1)
        if (found := INVISIBLE.search(line))
    )
    return list(islice(remarks, MAX_PROBLEMS_SHOWN))


def _stand_in(prompt: Prompt, parameter: Parameter) -> Any:
    if parameter.is_media:
        return _ANY_IMAGE
    rules = prompt.rules_of(parameter)
    if isinstance(rules, dict) and rules.get("enum"):
        return rules["enum"][0]
    return _SAMPLES.get(prompt.type_of(parameter).partition(" ")[0], f"[{parameter.name}]")
