"""What can be asked about published packages."""

import re
from collections.abc import Container
from typing import Annotated, Final, Literal

from msgspec import UNSET, UnsetType

from qinglong.core.fields import ProjectId, about
from qinglong.core.identifiers import PACKAGE_NAME
from qinglong.core.operations import Listing, Output, Page, ProjectOperation
from qinglong.core.refusals import invalid
from qinglong.core.terminal import table

MAX_GENERATION = 10**9 - 1
PACKED_SCHEMA: Final = "qinglong/packed-package@v1"

_ENTITY_TAG = re.compile(r'\s*(?:W/)?("?)([0-9]{1,9})\1\s*')
_GENERATIONS = (1, MAX_GENERATION)
_API_ONLY = ("schema", "projectId", "next")
_EXAMPLE_FILES = {
    "package.json": '{"metadata": {"name": "ops"}}',
    "prompts/summarize-log.prompt": "Summarize this log: {{log}}",
}

PackageName = Annotated[
    str, about("The package's name.", "ops", shape=PACKAGE_NAME, metavar="NAME")
]
Generation = Annotated[int, about("Each change to a package adds one, from 1.")]
StateName = Annotated[str, about("`active`, `withdrawn`, or `absent` if it has no prompt.")]
IfMatch = Annotated[
    str | None,
    about(
        'Act only at this generation, as in "3". "0" is for a new package.',
        header="If-Match",
        flag="",
    ),
]


def generations_matching(header: str | None) -> Container[int] | None:
    if header is None:
        return None
    if header.strip() == "*":
        return range(1, MAX_GENERATION + 1)
    tags = [_ENTITY_TAG.fullmatch(tag) for tag in header.split(",")]
    if not all(tags):
        raise invalid('If-Match must name a generation, as in "3".')
    return {int(tag[2]) for tag in tags if tag}


class Summary(Output):
    name: PackageName
    generation: Generation
    state: StateName
    quarantined: Annotated[bool, about("Whether its content is barred for good.")]
    version: Annotated[str | None, about("From its package.json.")]
    published_at: Annotated[str, about("When this generation was made.")]
    published_by: Annotated[str, about("Who made it.")]


def _table(summaries: list[Summary]) -> str:
    rows = [
        [
            each.name,
            each.generation,
            f"{each.state}, quarantined" if each.quarantined else each.state,
            each.version,
            each.published_at,
            each.published_by,
        ]
        for each in summaries
    ]
    empty = "Nothing is published. Try: ql3 package publish DIR"
    return table(["name", "generation", "state", "version", "since", "by"], rows, empty=empty)


class Packages(Page, tag_field="schema", tag="qinglong/package-list@v1"):
    packages: Annotated[list[Summary], about("Each one's current generation, by name.")]
    project_id: ProjectId


class ListPackages(Listing[Packages]):
    """List the project's packages."""

    audited_as = "package.list"
    service = "apps.packages.selectors.list_packages"
    http = "GET packages"
    route_name = "packages"
    command = "package list"
    api_only = _API_ONLY

    def describe(self, done: Packages) -> str:
        return _table(done.packages)


class Generations(Page):
    generations: Annotated[list[Summary], about("Newest first.")]
    name: PackageName


class ListGenerations(Listing[Generations]):
    """List a package's generations, newest first."""

    audited_as = "package.history"
    service = "apps.packages.selectors.list_generations"
    http = "GET packages/{package_name}/generations"
    command = "package history NAME"

    package_name: PackageName

    def describe(self, done: Generations) -> str:
        return _table(done.generations)


class OfGeneration(Output):
    """Its route's ETag is the generation."""

    project_id: ProjectId
    name: PackageName
    generation: Generation
    state: StateName

    @property
    def etag(self) -> str:
        return f'"{self.generation}"'


class PackageSource(OfGeneration, tag_field="schema", tag="qinglong/package-source@v1"):
    files: Annotated[dict[str, str], about("The text of each file, by its path.")]


class ReadPackage(ProjectOperation[PackageSource]):
    """Read a generation's templates."""

    audited_as = "package.read"
    service = "apps.packages.history.read_package_source"
    http = "GET packages/{package_name}"
    route_name = "package"

    package_name: PackageName
    generation: Annotated[int | None, about("The current one if absent.", between=_GENERATIONS)] = (
        None
    )


class Difference(Output):
    name: PackageName
    old: Generation
    new: Generation
    diff: Annotated[str, about("A unified diff, which is empty if the two hold the same.")]


class DiffPackage(ProjectOperation[Difference]):
    """Show how two generations differ, templates included."""

    audited_as = "package.diff"
    service = "apps.packages.history.diff_generations"
    http = "GET packages/{package_name}/diff"
    command = "package diff NAME OLD NEW"

    package_name: PackageName
    old: Annotated[int, about("The generation to compare from.", 1, between=_GENERATIONS)]
    new: Annotated[int, about("The generation to compare to.", 1, between=_GENERATIONS)]

    def describe(self, done: Difference) -> str:
        return done.diff.removesuffix("\n")


class PackageChange(OfGeneration):
    changed: Annotated[bool, about("False if it already was so, and no generation was added.")]


class Publishing(PackageChange, tag_field="schema", tag="qinglong/package-publish-response@v1"):
    prompts: Annotated[list[str], about("The ids of its prompts.")]
    skipped: Annotated[list[str], about("Files that are neither a prompt nor used by one.")]
    warnings: Annotated[list[str] | UnsetType, about("Why a prompt cannot run here.")] = UNSET


class PublishPackage(ProjectOperation[Publishing]):
    """Publish what `ql3 package pack` printed."""

    audited_as = "package.publish"
    # It adds what only the manifest knows.
    service = "apps.providers.readiness.publish_and_warn"
    http = "PUT packages/{package_name}"
    api_only = _API_ONLY

    package_name: PackageName
    schema: Annotated[
        Literal["qinglong/packed-package@v1"], about("Names this form.", PACKED_SCHEMA)
    ]
    files: Annotated[dict[str, str], about("The text of each file, by its path.", _EXAMPLE_FILES)]
    if_match: IfMatch = None


class RollBackPackage(ProjectOperation[PackageChange]):
    """Publish an earlier generation's content again, as a new generation."""

    audited_as = "package.rollback"
    service = "apps.packages.publishing.roll_back_package"
    http = "POST packages/{package_name}/rollback"
    command = "package rollback NAME"
    api_only = _API_ONLY

    package_name: PackageName
    to: Annotated[
        int, about("The generation to go back to.", 1, between=_GENERATIONS, metavar="GEN")
    ]

    def describe(self, done: PackageChange) -> str:
        now = f"{done.name} is {'now' if done.changed else 'already'} at generation"
        return f"{now} {done.generation}, with the content of generation {self.to}."


class Withdrawal(PackageChange, tag_field="schema", tag="qinglong/package-withdraw-response@v1"):
    pass


class WithdrawPackage(ProjectOperation[Withdrawal]):
    """Stop a package from running until it is published again."""

    audited_as = "package.withdraw"
    service = "apps.packages.publishing.withdraw_package"
    http = "DELETE packages/{package_name}"
    command = "package withdraw NAME"
    api_only = _API_ONLY

    package_name: PackageName
    if_match: IfMatch = None

    def describe(self, done: Withdrawal) -> str:
        return f"{done.name} is withdrawn."


class Quarantining(PackageChange):
    copies: Annotated[list[str], about("Other packages that held the same, and are withdrawn too.")]


class QuarantinePackage(ProjectOperation[Quarantining]):
    """Withdraw a package and any copy of it, and bar exactly that content for good."""

    audited_as = "package.quarantine"
    service = "apps.packages.publishing.quarantine_package"
    http = "POST packages/{package_name}/quarantine"
    command = "package quarantine NAME"
    api_only = _API_ONLY

    package_name: PackageName

    def describe(self, done: Quarantining) -> str:
        text = f"{done.name} is withdrawn, and its content quarantined."
        if done.copies:
            text += f"\nAlso withdrawn, for holding the same: {', '.join(done.copies)}."
        return text
