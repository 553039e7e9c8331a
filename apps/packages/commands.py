"""The commands of `ql3 package` that only need a folder."""

from argparse import Namespace
from pathlib import Path

from apps.packages import packing
from apps.packages.command_line import add_conversation_options, add_parameter_options
from apps.packages.folders import read_folder
from apps.packages.previews import preview_report
from apps.packages.scaffold import create_folder
from qinglong.core.commands import Backend, command
from qinglong.core.reports import Report


@command("package new DIR")
def new(options: Namespace, backend: Backend) -> Report:
    """Start a package folder with one prompt and one test. Needs no root."""
    name = create_folder(Path(options.dir))
    text = f"Created package {name}.\nNext: ql3 package publish {options.dir}"
    return Report({"name": name}, text)


@command("package preview DIR PROMPT", add_parameter_options, add_conversation_options)
def preview(options: Namespace, backend: Backend) -> Report:
    """Show the messages that a prompt would send. Needs no root."""
    return preview_report(read_folder(Path(options.dir)).package, options)


@command("package pack DIR")
def pack(options: Namespace, backend: Backend) -> Report:
    """Check a folder, and print it as one JSON document to publish. Needs no root."""
    options.json = True
    return Report(packing.pack(read_folder(Path(options.dir)).texts))
