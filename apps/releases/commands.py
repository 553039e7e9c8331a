"""The commands of `ql3 package` that ship one."""

from argparse import Namespace
from pathlib import Path

from apps.packages.commands import about_folder
from apps.packages.folders import read_folder
from apps.packages.operations import PACKED_SCHEMA
from apps.releases.operations import PublishPackage, RemoveLabel, SetLabel
from qinglong.core.arguments import argument, one_of, positive_integer, switch
from qinglong.core.commands import Backend, command, perform_and_report
from qinglong.core.reports import Report


@command(
    "package publish DIR",
    argument("--label", metavar="NAME", help="point this label at it, and leave live as it is"),
    switch("--allow-breaking", "go live even if recent callers would then be refused"),
)
def publish(options: Namespace, backend: Backend) -> Report:
    """Make a folder, or a packed file, the package's live generation."""
    folder = read_folder(Path(options.dir))
    name = folder.package.name
    asked = PublishPackage(
        name,
        PACKED_SCHEMA,
        folder.texts,
        label=options.label,
        allow_breaking=options.allow_breaking,
        project_id=backend.project_id,
    )
    done = backend.perform(asked)
    what = f"{name}@{done.label}" if done.label else name
    headline = f"Published {what}," if done.changed else f"{what} is unchanged at"
    return about_folder(
        folder,
        asked.document(done),
        f"{headline} generation {done.generation}.",
        done.warnings or (),
    )


@command(
    "package label NAME LABEL",
    one_of(
        argument("--to", type=positive_integer, metavar="GEN", help="the generation"),
        switch("--remove", "remove the label"),
        required=True,
    ),
)
def label(options: Namespace, backend: Backend) -> Report:
    """Point a label at a generation, which callers then run as PACKAGE/PROMPT@LABEL."""
    name, project_id = options.name, backend.project_id
    if options.remove:
        return perform_and_report(backend, RemoveLabel(name, options.label, project_id=project_id))
    asked = SetLabel(name, options.label, options.to, project_id=project_id)
    return perform_and_report(backend, asked)
