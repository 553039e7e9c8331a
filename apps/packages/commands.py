"""The commands of `ql3 package` that only need a folder."""

from argparse import Namespace
from pathlib import Path

from apps.packages import packing
from apps.packages.command_line import GivenValues, add_parameter_options
from apps.packages.folders import read_folder
from apps.packages.rendering import render
from apps.packages.scaffold import create_folder
from qinglong.core.commands import Backend, command
from qinglong.core.documents import MAX_BODY_BYTES
from qinglong.core.refusals import Reason, Refusal
from qinglong.core.reports import Report


@command("package new DIR")
def new(options: Namespace, backend: Backend) -> Report:
    """Start a package folder with one prompt and one test. Needs no root."""
    name = create_folder(Path(options.dir))
    text = f"Created package {name}.\nNext: ql3 package publish {options.dir}"
    return Report({"name": name}, text)


@command("package preview DIR PROMPT", add_parameter_options)
def preview(options: Namespace, backend: Backend) -> Report:
    """Show the messages that a prompt would send. Needs no root."""
    package = read_folder(Path(options.dir)).package
    prompt = package.prompt(options.prompt)
    if prompt is None:
        ids = ", ".join(each.id for each in package.prompts) or "none"
        raise Refusal(Reason.PROMPT_NOT_FOUND, f"There is no such prompt. The package has: {ids}.")
    values = GivenValues(options)(prompt.parameters)
    messages = render(package, prompt, values, max_bytes=MAX_BODY_BYTES)
    shown = [f"[{each.role}]\n" + each.content.strip("\n") for each in messages]
    size = sum(len(each.content.encode()) for each in messages)
    document = {"messages": messages, "bytes": size}
    return Report(document, "\n\n".join(shown), remark=f"It renders to {size:,} bytes.")


@command("package pack DIR")
def pack(options: Namespace, backend: Backend) -> Report:
    """Check a folder, and print it as one JSON document to publish. Needs no root."""
    options.json = True
    return Report(packing.pack(read_folder(Path(options.dir)).texts))
