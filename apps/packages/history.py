"""Reading what a generation says, and how two differ. Both show templates."""

import difflib
import io
import json

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.packages.content import Package
from apps.packages.json_prompts import write_json_prompt
from apps.packages.operations import Difference, DiffPackage, PackageSource, ReadPackage
from apps.packages.publications import find_publication, open_publication, require_in_reach
from qinglong.core.identifiers import PACKAGE_NAME


def read_package_source(caller: Caller, asked: ReadPackage) -> PackageSource:
    project_id, name = asked.project_id, asked.package_name
    action = Action.of(caller, asked, Permission.TEMPLATE_READ, target=PACKAGE_NAME.or_none(name))
    with action.reading() as decision:
        require_in_reach(decision, project_id, name)
        published = open_publication(find_publication(project_id, name, asked.generation))
        action.detail = f"generation={published.generation}"
    files = _files_of(published.package)
    return PackageSource(project_id, name, published.generation, published.state, files)


def diff_generations(caller: Caller, asked: DiffPackage) -> Difference:
    project_id, name, old, new = asked.project_id, asked.package_name, asked.old, asked.new
    action = Action.of(caller, asked, Permission.TEMPLATE_READ, target=PACKAGE_NAME.or_none(name))
    action.detail = f"old={old} new={new}"
    with action.reading() as decision:
        require_in_reach(decision, project_id, name)
        before, after = (
            _files_of(open_publication(find_publication(project_id, name, generation)).package)
            for generation in (old, new)
        )
    diff = "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for path in sorted(before | after)
        for line in difflib.unified_diff(
            io.StringIO(before.get(path)).readlines(),
            io.StringIO(after.get(path)).readlines(),
            f"{old}/{path}" if path in before else "/dev/null",
            f"{new}/{path}" if path in after else "/dev/null",
        )
    )
    return Difference(name, old, new, diff)


def _files_of(package: Package) -> dict[str, str]:
    """By path, the files of a folder that would publish this same package."""
    metadata = {
        "name": package.name,
        "displayName": package.display_name,
        "version": package.version,
        "description": package.description,
    }
    given = {"metadata": {key: value for key, value in metadata.items() if value is not None}}
    files = {"package.json": json.dumps(given, indent=2, ensure_ascii=False) + "\n"}
    for prompt in package.prompts:
        if prompt.dotprompt:
            files[f"prompts/{prompt.id}.prompt"] = prompt.template
        else:
            files[f"prompts/{prompt.id}.json"] = write_json_prompt(prompt)
    return files | {f"prompts/_{name}.prompt": text for name, text in package.partials.items()}
