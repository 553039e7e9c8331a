"""`ql3 package`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from apps.access.callers import local_caller
from apps.packages import packing, publishing, selectors
from apps.packages.command_line import GivenValues, add_parameter_options
from apps.packages.folders import read_folder
from apps.packages.history import diff_generations
from apps.packages.reading import Reading
from apps.packages.rendering import render
from apps.packages.scaffold import create_folder
from qinglong.core.commands import Actions, Handler, Ql3Command, positive_integer
from qinglong.core.documents import MAX_BODY_BYTES
from qinglong.core.refusals import Reason, Refusal
from qinglong.core.reports import Report
from qinglong.core.terminal import table


class Command(Ql3Command):
    help = "Write, check and publish packages of prompts."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = Actions(parser)

        def on_folder(name: str, handler: Handler) -> ArgumentParser:
            action = actions.add(name, handler)
            action.add_argument("folder", type=Path, metavar="DIR")
            return action

        def on_package(name: str, handler: Handler) -> ArgumentParser:
            action = actions.add(name, handler)
            action.add_argument("name", metavar="NAME")
            return action

        on_folder("new", new)
        on_folder("check", check)
        previewing = on_folder("preview", preview)
        previewing.add_argument("prompt", metavar="PROMPT")
        add_parameter_options(previewing)
        on_folder("pack", pack)
        on_folder("publish", publish)
        actions.add("list", list_packages)
        on_package("history", history)
        comparing = on_package("diff", diff)
        comparing.add_argument("old", type=positive_integer, metavar="GEN")
        comparing.add_argument("new", type=positive_integer, metavar="GEN")
        on_package("rollback", rollback).add_argument(
            "--to", type=positive_integer, required=True, metavar="GEN", help="the generation"
        )
        on_package("withdraw", withdraw)
        on_package("quarantine", quarantine)


def new(options: Namespace) -> Report:
    """Start a package folder with one prompt. Needs no root."""
    name = create_folder(options.folder)
    text = f"Created package {name}.\nNext: ql3 package publish {options.folder}"
    return Report({"name": name}, text)


def check(options: Namespace) -> Report:
    """Report every problem in a package folder. Needs no root."""
    folder = read_folder(options.folder)
    return _about_folder(
        folder, {"name": folder.package.name}, f"Package {folder.package.name} is valid."
    )


def preview(options: Namespace) -> Report:
    """Show the messages that a prompt would send. Needs no root."""
    package = read_folder(options.folder).package
    prompt = package.prompt(options.prompt)
    if prompt is None:
        ids = ", ".join(each.id for each in package.prompts) or "none"
        raise Refusal(Reason.PROMPT_NOT_FOUND, f"There is no such prompt. The package has: {ids}.")
    values = GivenValues(options)(prompt.parameters)
    messages = render(package, prompt, values, max_bytes=MAX_BODY_BYTES)
    shown = [f"[{each.role}]\n" + each.content.strip("\n") for each in messages]
    return Report({"messages": messages}, "\n\n".join(shown))


def pack(options: Namespace) -> Report:
    """Check a folder, and print it as one JSON document to publish. Needs no root."""
    options.json = True
    return Report(packing.pack(read_folder(options.folder).texts))


def publish(options: Namespace) -> Report:
    """Make a folder, or a packed file, the package's current generation."""
    folder = read_folder(options.folder)
    change = publishing.publish_package(
        caller=local_caller(options.credential), project_id=options.project, package=folder.package
    )
    name, generation = folder.package.name, change.publication.generation
    if change.changed:
        return _about_folder(
            folder, _document(change), f"Published {name}, generation {generation}."
        )
    return _about_folder(
        folder, _document(change), f"{name} is unchanged at generation {generation}."
    )


def list_packages(options: Namespace) -> Report:
    """List the project's packages."""
    caller = local_caller(options.credential)
    packages = selectors.list_packages(caller=caller, project_id=options.project)
    return Report({"packages": packages}, _table(packages))


def history(options: Namespace) -> Report:
    """List a package's generations, newest first."""
    generations = selectors.package_history(
        caller=local_caller(options.credential), project_id=options.project, name=options.name
    )
    return Report({"name": options.name, "generations": generations}, _table(generations))


def diff(options: Namespace) -> Report:
    """Show how two generations differ, templates included."""
    asked = {"name": options.name, "old": options.old, "new": options.new}
    caller = local_caller(options.credential)
    text = diff_generations(caller=caller, project_id=options.project, **asked)
    return Report(asked | {"diff": text}, text.removesuffix("\n"))


def rollback(options: Namespace) -> Report:
    """Publish an earlier generation's content again, as a new generation."""
    change = publishing.roll_back_package(
        caller=local_caller(options.credential),
        project_id=options.project,
        name=options.name,
        generation=options.to,
    )
    now = f"{options.name} is {'now' if change.changed else 'already'} at generation"
    text = f"{now} {change.publication.generation}, with the content of generation {options.to}."
    return Report(_document(change), text)


def withdraw(options: Namespace) -> Report:
    """Stop a package from running until it is published again."""
    change = publishing.withdraw_package(
        caller=local_caller(options.credential), project_id=options.project, name=options.name
    )
    return Report(_document(change), f"{options.name} is withdrawn.")


def quarantine(options: Namespace) -> Report:
    """Withdraw a package and any copy of it, and bar exactly that content for good."""
    change, copies = publishing.quarantine_package(
        caller=local_caller(options.credential), project_id=options.project, name=options.name
    )
    text = f"{options.name} is withdrawn, and its content quarantined."
    if copies:
        text += f"\nAlso withdrawn, for holding the same: {', '.join(copies)}."
    return Report(_document(change) | {"copies": copies}, text)


def _document(change: publishing.Change) -> dict[str, object]:
    publication = change.publication
    return {
        "name": publication.package_name,
        "generation": publication.generation,
        "state": publication.state,
        "changed": change.changed,
    }


def _about_folder(folder: Reading, document: dict[str, object], headline: str) -> Report:
    ids = [prompt.id for prompt in folder.package.prompts]
    lines = [headline, f"Prompts: {', '.join(ids) or 'none'}"]
    if folder.skipped:
        lines.append(f"Skipped, as neither a prompt nor used by one: {', '.join(folder.skipped)}")
    return Report(document | {"prompts": ids, "skipped": folder.skipped}, "\n".join(lines))


def _table(summaries: list[selectors.Summary]) -> str:
    rows = [
        [
            each["name"],
            each["generation"],
            f"{each['state']}, quarantined" if each["quarantined"] else each["state"],
            each["version"],
            each["publishedAt"],
            each["publishedBy"],
        ]
        for each in summaries
    ]
    empty = "Nothing is published. Try: ql3 package publish DIR"
    return table(["name", "generation", "state", "version", "since", "by"], rows, empty=empty)
