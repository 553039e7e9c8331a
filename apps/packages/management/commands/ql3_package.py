"""`ql3 package`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from apps.access.callers import local_caller
from apps.packages import publishing, selectors
from apps.packages.folders import Folder, read_folder
from apps.packages.scaffold import create_folder
from qinglong.core.commands import Actions, Ql3Command
from qinglong.core.reports import Report
from qinglong.core.terminal import table


class Command(Ql3Command):
    help = "Write, check and publish packages of prompts."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = Actions(parser)
        for name, handler in {"new": new, "check": check, "publish": publish}.items():
            actions.add(name, handler).add_argument("folder", type=Path, metavar="DIR")
        actions.add("list", list_packages)
        by_name = {"history": history, "withdraw": withdraw, "quarantine": quarantine}
        for name, handler in by_name.items():
            actions.add(name, handler).add_argument("name", metavar="NAME")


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


def publish(options: Namespace) -> Report:
    """Make a folder's prompts the package's current generation."""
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


def withdraw(options: Namespace) -> Report:
    """Stop a package from running until it is published again."""
    change = publishing.withdraw_package(
        caller=local_caller(options.credential), project_id=options.project, name=options.name
    )
    return Report(_document(change), f"{options.name} is withdrawn.")


def quarantine(options: Namespace) -> Report:
    """Withdraw a package, and bar its present prompts from ever running again."""
    change = publishing.quarantine_package(
        caller=local_caller(options.credential), project_id=options.project, name=options.name
    )
    return Report(_document(change), f"{options.name} is withdrawn, and its prompts quarantined.")


def _document(change: publishing.Change) -> dict[str, object]:
    publication = change.publication
    return {
        "name": publication.package_name,
        "generation": publication.generation,
        "state": publication.state,
        "changed": change.changed,
    }


def _about_folder(folder: Folder, document: dict[str, object], headline: str) -> Report:
    ids = [prompt.id for prompt in folder.package.prompts]
    lines = [headline, f"Prompts: {', '.join(ids) or 'none'}"]
    if folder.skipped:
        lines.append(f"Skipped, since only prompts are published: {', '.join(folder.skipped)}")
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
