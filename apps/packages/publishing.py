"""Moving a package's head: publish, rollback, withdraw and quarantine each add a generation."""

import hashlib
from collections.abc import Callable, Container

import msgspec
import rfc8785

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.packages.content import Package
from apps.packages.models import Head, Publication, Quarantine, State
from apps.packages.packing import Packed
from apps.packages.publications import (
    Published,
    find_publication,
    open_publication,
)
from apps.packages.reading import Reading, read_package
from qinglong.core.clock import now_ms
from qinglong.core.hints import suggest_in_project
from qinglong.core.identifiers import PACKAGE_NAME
from qinglong.core.refusals import Reason, Refusal, invalid


class Change(msgspec.Struct, frozen=True):
    publication: Publication
    changed: bool


class Stale(Refusal):
    """The package is not at a generation that the caller named in `only_at`."""


def publish_package(*, caller: Caller, project_id: str, package: Package) -> Change:
    action = _action(caller, "package.publish", project_id, package.name)
    with action.changing():
        return _activate(action, project_id, package)


def publish_packed(
    *,
    caller: Caller,
    project_id: str,
    name: str,
    receive: Callable[[], Packed],
    only_at: Container[int] | None,
) -> tuple[Change, Reading]:
    """The package is received only from a caller who may publish, and checked under no lock."""
    action = _action(caller, "package.publish", project_id, name)
    with action.auditing_refusals():
        action.decide()
        PACKAGE_NAME.check(name, "package name")
        reading = read_package(receive())
        if reading.package.name != name:
            raise invalid(f"The packed package is {reading.package.name}, not {name}.")
    with action.changing():
        _check_generation(project_id, name, only_at)
        return _activate(action, project_id, reading.package), reading


def roll_back_package(*, caller: Caller, project_id: str, name: str, generation: int) -> Change:
    """Publish an earlier generation's content again, as a new generation."""
    action = _action(caller, "package.rollback", project_id, name)
    with action.changing():
        package = open_publication(find_publication(project_id, name, generation)).package
        change = _activate(action, project_id, package)
        action.detail = f"{action.detail} from={generation}"
        return change


def withdraw_package(
    *, caller: Caller, project_id: str, name: str, only_at: Container[int] | None = None
) -> Change:
    action = _action(caller, "package.withdraw", project_id, name)
    with action.changing():
        _check_generation(project_id, name, only_at)
        return _withdraw(action, project_id, name)


def quarantine_package(*, caller: Caller, project_id: str, name: str) -> tuple[Change, list[str]]:
    """Also withdraws the packages that hold the same content, and returns their names."""
    action = _action(caller, "package.quarantine", project_id, name)
    with action.changing():
        change = _withdraw(action, project_id, name)
        digest = change.publication.content_digest
        Quarantine.objects.get_or_create(project_id=project_id, content_digest=digest)
        heads = Head.objects.filter(
            project_id=project_id,
            publication__content_digest=digest,
            publication__state=State.ACTIVE,
        )
        detail, copies = action.detail, sorted(heads.values_list("package_name", flat=True))
        for copy in copies:
            _withdraw(action, project_id, copy)
        action.detail = f"{detail} copies={','.join(copies)}" if copies else detail
        return change, copies


def _action(caller: Caller, operation: str, project_id: str, name: str) -> Action:
    return Action(
        caller, operation, project_id, Permission.PACKAGE_MANAGE, target=PACKAGE_NAME.or_none(name)
    )


def _current(project_id: str, name: str) -> Publication | None:
    heads = Head.objects.filter(project_id=project_id, package_name=name)
    head = heads.select_related("publication").first()
    return head.publication if head else None


def _check_generation(project_id: str, name: str, only_at: Container[int] | None) -> None:
    if only_at is None:
        return
    current = _current(project_id, PACKAGE_NAME.check(name, "package name"))
    generation = current.generation if current else 0
    if generation not in only_at:
        message = f"Package {name} is at generation {generation}."
        raise Stale(
            Reason.REQUEST_CONFLICT, message, hint=suggest_in_project("package history", name)
        )


def _activate(action: Action, project_id: str, package: Package) -> Change:
    quarantined = Quarantine.objects.filter(
        project_id=project_id, content_digest=_content_digest(package)
    )
    if package.prompts and quarantined.exists():
        raise Refusal(
            Reason.POLICY_REJECTED,
            f"These prompts are quarantined in project {project_id}.",
            hint="Change them, then publish again.",
        )
    state = State.ACTIVE if package.prompts else State.ABSENT
    return _advance(action, project_id, _current(project_id, package.name), package, state)


def _withdraw(action: Action, project_id: str, name: str) -> Change:
    current = find_publication(project_id, name)
    package = open_publication(current).package
    return _advance(action, project_id, current, package, State.WITHDRAWN)


def _advance(
    action: Action, project_id: str, current: Publication | None, package: Package, state: State
) -> Change:
    if current and _already_holds(current, package, state):
        action.detail = f"generation={current.generation} unchanged"
        return Change(current, changed=False)
    generation = current.generation + 1 if current else 1
    previous_digest = current.digest if current else None
    document = _canonical(Published(project_id, generation, state, previous_digest, package))
    publication = Publication.objects.create(
        project_id=project_id,
        package_name=package.name,
        generation=generation,
        state=state,
        version=package.version,
        digest=hashlib.sha256(document).hexdigest(),
        previous_digest=previous_digest,
        content_digest=_content_digest(package),
        published_by_id=action.decision.subject.id,
        published_at_ms=now_ms(),
        document=document.decode(),
    )
    heads = Head.objects.filter(project_id=project_id, package_name=package.name)
    if current is None:
        heads.create(project_id=project_id, package_name=package.name, publication=publication)
    elif not heads.filter(publication=current).update(publication=publication):
        message = f"Package {package.name} changed in the meantime."
        raise Refusal(
            Reason.REQUEST_CONFLICT,
            message,
            hint=suggest_in_project("package history", package.name),
        )
    action.detail = f"generation={generation}"
    return Change(publication, changed=True)


def _already_holds(current: Publication, package: Package, state: State) -> bool:
    # Compared as text, so that publishing again also mends a damaged document.
    same = Published(
        current.project_id, current.generation, state, current.previous_digest, package
    )
    return _canonical(same).decode() == current.document


def _content_digest(package: Package) -> str:
    return hashlib.sha256(_canonical([package.prompts, package.partials])).hexdigest()


def _canonical(value: object) -> bytes:
    return rfc8785.dumps(msgspec.to_builtins(value))
