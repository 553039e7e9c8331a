"""What is in a package, as files. Diffs, template pages and quarantines all ask here."""

import io
import json
from collections.abc import Iterator

from msgspec.structs import replace

from apps.formats.content import Package, Prompt
from apps.formats.json_prompts import write_json_prompt
from apps.formats.line_matching import LineMatcher
from apps.formats.rules import schema_path
from qinglong.core.concurrency import in_turns


def files_of(package: Package) -> dict[str, str]:
    """By path, the files of a folder that would publish this same package."""
    metadata = {
        "name": package.name,
        "displayName": package.display_name,
        "version": package.version,
        "description": package.description,
    }
    given = {key: value for key, value in metadata.items() if value is not None}
    return {"package.json": _json({"metadata": given}), **_content_files_of(package)}


def diff_files(
    before: dict[str, str], after: dict[str, str], old: int | str, new: int | str
) -> str:
    """A unified diff, in which `old` and `new` name the two folders. Hold no transaction."""
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for path in in_turns(sorted(before | after))
        if before.get(path) != after.get(path)
        for line in _unified_diff(
            io.StringIO(before.get(path)).readlines(),
            io.StringIO(after.get(path)).readlines(),
            f"{old}/{path}" if path in before else "/dev/null",
            f"{new}/{path}" if path in after else "/dev/null",
        )
    )


def have_same_content(one: Package, other: Package) -> bool:
    """They differ only in names and notes, or in the version that compiled each."""
    essences = [{repr(_essence(prompt)) for prompt in each.prompts} for each in (one, other)]
    if essences[0] == essences[1] and one.partials == other.partials:
        return True
    # The templates first, since most pairs differ there, and that reads no YAML.
    ours, theirs = ([prompt.template for prompt in each.prompts] for each in (one, other))
    return ours == theirs and _content_files_of(one) == _content_files_of(other)


def _unified_diff(old: list[str], new: list[str], old_path: str, new_path: str) -> Iterator[str]:
    """As difflib's own, which takes no other matcher."""
    for index, hunk in enumerate(LineMatcher(old, new).get_grouped_opcodes()):
        if index == 0:
            yield from (f"--- {old_path}\n", f"+++ {new_path}\n")
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = hunk[0], hunk[-1]
        yield f"@@ -{_line_range(old_start, old_end)} +{_line_range(new_start, new_end)} @@\n"
        for kind, old_start, old_end, new_start, new_end in hunk:
            if kind == "equal":
                yield from (f" {line}" for line in old[old_start:old_end])
            else:
                yield from (f"-{line}" for line in old[old_start:old_end])
                yield from (f"+{line}" for line in new[new_start:new_end])


def _line_range(start: int, end: int) -> str:
    """An empty range names the line before it, and one of a single line has no count."""
    count = end - start
    return str(end) if count == 1 else f"{start + 1 if count else start},{count}"


def _essence(prompt: Prompt) -> Prompt:
    """Without what is only for people: names, notes, and the layout of its file."""
    text, dotprompt = prompt.template, prompt.dotprompt
    if dotprompt:
        text, dotprompt = text[slice(*dotprompt.body)], replace(dotprompt, body=(0, 0))
    parameters = [replace(each, description=None) for each in prompt.parameters]
    bare = replace(prompt, id="", name="", description=None, parameters=parameters)
    # Caching changes nothing that the model reads.
    return replace(bare, template=text.strip(), dotprompt=dotprompt, cache=False)


def _content_files_of(package: Package) -> dict[str, str]:
    """Those that a model can read."""
    # Imported here, so that a command's start-up does not pay for the YAML reader.
    from apps.formats.dotprompt.named_schemas import named_schemas

    files = {}
    for prompt in package.prompts:
        if prompt.dotprompt:
            files[f"prompts/{prompt.id}.prompt"] = prompt.template
        else:
            files[f"prompts/{prompt.id}.json"] = write_json_prompt(prompt)
    for name, text in package.partials.items():
        # A tag may name a partial with its file's underscore.
        bare = name.removeprefix("_")
        stem = bare if package.partials.get(bare, text) == text else name
        files[f"prompts/_{stem}.prompt"] = text
    for name, schema in sorted(named_schemas(package.prompts).items()):
        files[schema_path(name)] = _json(schema)
    return files


def _json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"
