"""Reading a package folder, and reporting every problem in it at once."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from apps.packages import json_prompts, rules
from apps.packages.content import Package, Prompt
from qinglong.core.documents import Document, read_document
from qinglong.core.files import file_errors
from qinglong.core.refusals import Reason, Refusal, invalid

MAX_PACKAGE_JSON_BYTES = 64 * 1024
MAX_FILE_BYTES = 1024 * 1024
MAX_FOLDER_BYTES = 8 * 1024 * 1024


class _Metadata(Document):
    name: str
    display_name: str | None = None
    version: str | None = None
    description: str | None = None
    license: str | None = None


class _Contents(Document):
    prompts: list[str] = []
    tasks: list[str] = []
    workflows: list[str] = []
    tools: list[str] = []


class _Spec(Document):
    contents: _Contents | None = None
    # These govern tasks and tools, which are never published here.
    compatibility: dict[str, Any] = {}
    runtimes: list[Any] = []
    resources: dict[str, Any] = {}
    permissions: dict[str, Any] = {}


class _PackageFile(Document, kw_only=True):
    api_version: Literal["qinglong.io/v1alpha1"] = "qinglong.io/v1alpha1"
    kind: Literal["Package"] = "Package"
    metadata: _Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)


class Folder(msgspec.Struct, frozen=True):
    package: Package
    skipped: list[str]


def read_folder(folder: Path) -> Folder:
    try:
        source = _read_inside(folder, "package.json", MAX_PACKAGE_JSON_BYTES)
        file = read_document(source, _PackageFile, "The file")
    except Refusal as refusal:
        hint = refusal.hint or "To start a package: ql3 package new DIR"
        raise invalid(f"{folder / 'package.json'}: {refusal.message}", hint=hint) from None
    contents = file.spec.contents or _Contents(prompts=_discover_prompts(folder))
    prompts, problems = _read_prompts(folder, contents.prompts)
    package = Package(
        name=file.metadata.name,
        display_name=file.metadata.display_name,
        version=file.metadata.version,
        description=file.metadata.description,
        prompts=sorted(prompts, key=lambda prompt: prompt.id),
    )
    problems += [f"package.json: {problem}" for problem in rules.package_problems(package)]
    if problems:
        raise invalid("\n".join(problems), hint=f"Mend that, then run: ql3 package check {folder}")
    return Folder(package, skipped=[*contents.tasks, *contents.workflows, *contents.tools])


def _discover_prompts(folder: Path) -> list[str]:
    found = (path.relative_to(folder) for path in (folder / "prompts").rglob("*.json"))
    return sorted(str(path) for path in found if not any(part[0] == "." for part in path.parts))


def _read_prompts(folder: Path, names: list[str]) -> tuple[list[Prompt], list[str]]:
    if len(names) > rules.MAX_PROMPTS:
        raise invalid(f"A package holds at most {rules.MAX_PROMPTS} prompts.")
    prompts, problems, total_bytes = [], [], 0
    for name in names:
        try:
            source = _read_inside(folder, _prompt_path(name), MAX_FILE_BYTES)
            total_bytes += len(source)
            prompt = json_prompts.read_json_prompt(source)
        except Refusal as refusal:
            problems.append(f"{name}: {refusal.message}")
            continue
        if total_bytes > MAX_FOLDER_BYTES:
            raise invalid(f"A package's files hold at most {MAX_FOLDER_BYTES} bytes in all.")
        found = list(rules.prompt_problems(prompt)) or json_prompts.placeholder_problems(prompt)
        problems += [f"{name}: {problem}" for problem in found]
        prompts.append(prompt)
    return prompts, problems


def _prompt_path(name: str) -> str:
    parts = name.split("/")
    if parts[0] != "prompts" or {"", ".", ".."} & set(parts) or "\\" in name or "\0" in name:
        raise invalid("A prompt's path must lie under prompts/, with no . or .. in it.")
    return name


def _read_inside(folder: Path, name: str, max_bytes: int) -> bytes:
    path = folder / name
    with file_errors(path, what="The file", reason=Reason.INVALID_REQUEST):
        path.stat()
        if not path.resolve().is_relative_to(folder.resolve()):
            raise invalid("A symlink leads out of the package folder.")
        if not path.is_file():
            raise invalid("This is not a regular file.")
        with path.open("rb") as file:
            source = file.read(max_bytes + 1)
    if len(source) > max_bytes:
        raise invalid(f"The file is larger than {max_bytes} bytes.")
    return source
