"""Starting a package folder."""

import json
from pathlib import Path

from qinglong.core.files import file_errors
from qinglong.core.identifiers import PACKAGE_NAME
from qinglong.core.refusals import Reason, invalid

_FIRST_PROMPT = {
    "schema": "qinglong/plugin-package-prompt-resource@v1",
    "id": "summarize",
    "name": "Summarize",
    "description": "Shortens a text to three sentences",
    "template": "Summarize this text in three sentences.\n\n{{text}}",
    "parameters": [{"name": "text", "description": "The text to shorten", "required": True}],
}


def create_folder(folder: Path) -> str:
    """Write a package named after its folder, and return that name."""
    name = PACKAGE_NAME.check(folder.resolve().name, "folder's name, which names the package,")
    files = {"package.json": {"metadata": {"name": name}}, "prompts/summarize.json": _FIRST_PROMPT}
    with file_errors(folder, what="The folder", verb="written", reason=Reason.INVALID_REQUEST):
        if any((folder / file).exists() for file in files):
            raise invalid(f"{folder} already holds a package.")
        (folder / "prompts").mkdir(parents=True, exist_ok=True)
        for file, document in files.items():
            (folder / file).write_text(json.dumps(document, indent=2) + "\n")
    return name
