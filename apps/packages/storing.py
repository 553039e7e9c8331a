"""Storing generations. Call these under the project's exclusive lock."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress

import msgspec
import rfc8785
from django.db.models import Exists, Max, OuterRef, Q, QuerySet

from apps.formats.content import Package
from apps.formats.sources import have_same_content
from apps.packages.generations import (
    GenerationDocument,
    generations_of,
    live_generation,
    open_generation,
)
from apps.packages.models import Generation, Move, Quarantine, Staged, State
from apps.packages.operations import LIVE, generations_matching
from apps.packages.published_files import copy_files
from qinglong.core.clock import now_ms
from qinglong.core.refusals import Reason, Refusal, suggest_in_project

# True of a staged generation that never got every request, even if it was a canary.
NEVER_LIVE = Q(Exists(Staged.objects.filter(generation=OuterRef("pk")))) & ~Q(
    Exists(Move.objects.filter(generation=OuterRef("pk"), label=LIVE, percent=100))
)


def add_generation(
    project_id: str, package: Package, *, by: int, withdrawn: bool = False
) -> Generation:
    earlier = generations_of(project_id, package.name).order_by("-number")
    last, previous_digest = earlier.values_list("number", "digest").first() or (0, None)
    state = State.WITHDRAWN if withdrawn else _state_of(package)
    document = _canonical(GenerationDocument(project_id, last + 1, state, previous_digest, package))
    return Generation.objects.create(
        project_id=project_id,
        package_name=package.name,
        number=last + 1,
        state=state,
        version=package.version,
        digest=hashlib.sha256(document).hexdigest(),
        previous_digest=previous_digest,
        content_digest=content_digest_of(package),
        published_by_id=by,
        published_at_ms=now_ms(),
        document=document.decode(),
    )


def stage(project_id: str, package: Package, *, by: int) -> Generation:
    """A generation that holds the package and can run. If it is new, no caller gets it yet."""
    refuse_quarantined(project_id, package)
    live = live_generation(project_id, package.name)
    if live and has_content(live, package):
        return live
    if copy := _find_copy(_since_withdrawal(project_id, package.name), package):
        return copy
    generation = add_generation(project_id, package, by=by)
    Staged.objects.create(generation=generation)
    return generation


def find_staged_copy(project_id: str, package: Package) -> Generation | None:
    """What was tested or labelled goes live under the number that it has."""
    return _find_copy(_since_withdrawal(project_id, package.name).filter(NEVER_LIVE), package)


def able_to_run(generation: Generation, *, by: int) -> Generation:
    """The same generation, or a copy of it if a withdrawal has ended it."""
    project_id, package = generation.project_id, open_generation(generation).package
    refuse_quarantined(project_id, package)
    if _since_withdrawal(project_id, package.name).filter(id=generation.id).exists():
        return generation
    copy = stage(project_id, package, by=by)
    copy_files(generation, copy)
    return copy


def was_live(generation: Generation) -> bool:
    return not Generation.objects.filter(NEVER_LIVE, id=generation.id).exists()


def has_content(generation: Generation, package: Package) -> bool:
    # Compared as text, so that publishing again also mends a damaged document.
    same = GenerationDocument(
        generation.project_id,
        generation.number,
        _state_of(package),
        generation.previous_digest,
        package,
    )
    return _canonical(same).decode() == generation.document


def refuse_quarantined(project_id: str, package: Package) -> None:
    if package.prompts and _is_quarantined(project_id, package):
        raise Refusal(
            Reason.POLICY_REJECTED,
            f"These prompts are quarantined in project {project_id}.",
            hint="Change them, then publish again.",
        )


def check_if_match(project_id: str, name: str, if_match: str | None) -> None:
    if (acceptable := generations_matching(if_match)) is None:
        return
    live = live_generation(project_id, name)
    if (number := live.number if live else 0) not in acceptable:
        raise Refusal(
            Reason.REQUEST_CONFLICT,
            f"Package {name} is at generation {number}.",
            hint=suggest_in_project("package history", name),
            code="precondition_failed",
            status=412,
        )


def content_digest_of(package: Package) -> str:
    return hashlib.sha256(_canonical([package.prompts, package.partials])).hexdigest()


def digests_alike(packages: list[Package], rows: Iterable[Generation]) -> set[str]:
    """The content digests of the rows that hold the same files as one of the packages."""
    digests = set()
    for row in rows:
        with suppress(Refusal):  # A damaged one cannot run.
            held = open_generation(row).package
            if held.prompts and any(have_same_content(held, each) for each in packages):
                digests.add(row.content_digest)
    return digests


def _is_quarantined(project_id: str, package: Package) -> bool:
    barred = set(
        Quarantine.objects.filter(project_id=project_id).values_list("content_digest", flat=True)
    )
    if barred and content_digest_of(package) in barred:  # A large package's digest is slow.
        return True
    rows = Generation.objects.filter(project_id=project_id)
    examples = (rows.filter(content_digest=digest).first() for digest in barred)
    return bool(digests_alike([package], filter(None, examples)))


def _since_withdrawal(project_id: str, name: str) -> QuerySet[Generation]:
    rows = generations_of(project_id, name)
    last = rows.filter(state=State.WITHDRAWN).aggregate(last=Max("number"))["last"]
    return rows.filter(number__gt=last or 0)


def _find_copy(rows: QuerySet[Generation], package: Package) -> Generation | None:
    alike = rows.filter(content_digest=content_digest_of(package), version=package.version)
    return next((row for row in alike.order_by("-number") if has_content(row, package)), None)


def _state_of(package: Package) -> State:
    return State.ACTIVE if package.prompts else State.ABSENT


def _canonical(value: object) -> bytes:
    return rfc8785.dumps(msgspec.to_builtins(value))
