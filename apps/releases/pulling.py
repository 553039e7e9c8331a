"""Handing a generation's files to a folder, and refusing a folder that lacks an edit."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from django.db.models import Q

from apps.access.callers import Caller
from apps.formats.pulled_edits import pulled_digests, without_pulled
from apps.formats.pulling import file_digest
from apps.packages.generations import (
    find_numbered_or_labelled,
    generations_of,
    live_generation,
    require_in_reach,
)
from apps.packages.labels import labels_of
from apps.packages.models import Edit, Generation, State
from apps.packages.operations import LIVE
from apps.packages.published_files import edits_in, published_files
from apps.packages.storing import NEVER_LIVE
from apps.releases.operations import PulledFiles, PullPackage
from apps.releases.retracting import managing
from qinglong.core.concurrency import in_turns
from qinglong.core.refusals import Reason, Refusal, suggest_in_project

MAX_EARLIER_GENERATIONS = 50


def pull_package(caller: Caller, request: PullPackage) -> PulledFiles:
    project_id, name = request.project_id, request.package_name
    action = managing(caller, request, name)
    with action.reading() as decision:
        require_in_reach(decision, project_id, name)
        generation = find_numbered_or_labelled(project_id, name, request.generation, request.label)
        action.detail = f"generation={generation.number}"
        edits = list(edits_in(generation))
        return PulledFiles(
            name,
            generation.number,
            published_files(generation),
            {edit.generation.digest: edit.paths.splitlines() for edit in edits},
            _earlier_versions(generation, edits, request.label),
        )


def refuse_unpulled(project_id: str, name: str, files: dict[str, str], label: str | None) -> None:
    """Live counts under a label too, since promoting that label would overwrite it as well."""
    live = live_generation(project_id, name)
    if live and live.state != State.WITHDRAWN:
        _refuse_lacking(files, live, [])
    drafts = labels_of(project_id, name).filter(name=label, generation__edit__isnull=False)
    if (
        draft := generations_of(project_id, name)
        .filter(NEVER_LIVE, id__in=drafts.values("generation"))
        .first()
    ):
        _refuse_lacking(files, draft, ["--label", str(label)])


def _refuse_lacking(files: dict[str, str], current: Generation, pull_flags: list[str]) -> None:
    """A folder whose text agrees wherever an edit was made loses nothing, however it got there."""
    unpulled = list(edits_in(current).exclude(generation__digest__in=pulled_digests(files)))
    stored = current.source.files if unpulled else {}
    for edit in reversed(unpulled):
        if paths := [
            each for each in edit.paths.splitlines() if files.get(each) != stored.get(each)
        ]:
            name, more = current.package_name, len(paths) - 1
            changed = f"{paths[0]} and {more} more" if more else paths[0]
            lead = 'To discard it, add --overwrite ("overwrite": true over HTTP). To keep it:'
            raise Refusal(
                Reason.REQUEST_CONFLICT,
                f"{edit.generation.published_by.name} edited {changed} in the admin, in generation "
                f"{edit.generation.number} of {name}, and this folder has not pulled that edit.",
                hint=suggest_in_project("package pull", name, "DIR", *pull_flags, lead=lead),
                code="unpulled_edit",
            )


def _earlier_versions(
    generation: Generation, edits: Iterable[Edit], label: str | None
) -> dict[str, list[str]]:
    """What a pull may replace. A version that was only tested is still somebody's local work."""
    generations = generations_of(generation.project_id, generation.package_name)
    released = Q(moves__label__in=[LIVE, label or LIVE], moves__percent=100)
    recent = generations.filter(released | Q(edit__isnull=False)).order_by("-number")
    ids = list(recent.values_list("id", flat=True).distinct()[:MAX_EARLIER_GENERATIONS])
    ids += [edit.base_id for edit in edits if edit.base_id]
    versions = defaultdict(set)
    for row in in_turns(generations.filter(id__in=ids).iterator(10)):
        with suppress(Refusal):  # A damaged one.
            for path, text in without_pulled(published_files(row)).items():
                versions[path].add(file_digest(path, text))
    return {path: sorted(digests) for path, digests in sorted(versions.items())}
