"""Moving a package's head: publish, rollback, withdraw and quarantine each add a generation."""

import hashlib
from typing import Any, NamedTuple

import msgspec
import rfc8785

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.policy import Decision, Denial
from apps.access.roles import Permission
from apps.packages.content import Package
from apps.packages.models import Head, Publication, Quarantine, State
from apps.packages.operations import (
    PackageChange,
    Publishing,
    PublishPackage,
    QuarantinePackage,
    Quarantining,
    RollBackPackage,
    Withdrawal,
    WithdrawPackage,
    generations_matching,
)
from apps.packages.packing import Packed
from apps.packages.publications import (
    Published,
    find_publication,
    open_publication,
    require_in_reach,
)
from apps.packages.reading import read_package
from qinglong.core.clock import now_ms
from qinglong.core.hints import suggest_in_project
from qinglong.core.identifiers import PACKAGE_NAME
from qinglong.core.operations import Operation
from qinglong.core.refusals import Reason, Refusal, invalid


class Change(NamedTuple):
    """The fields of a PackageChange."""

    project_id: str
    name: str
    generation: int
    state: str
    changed: bool


def publish_package(caller: Caller, asked: PublishPackage) -> tuple[Publishing, Package]:
    action, name = _action(caller, asked, asked.package_name), asked.package_name
    with action.auditing_refusals():
        _require_publishable(action.decide(), name)
        # Before the lock is taken, since checking a package can take a while.
        reading = read_package(Packed(asked.schema, asked.files))
        if reading.package.name != name:
            raise invalid(f"The packed package is {reading.package.name}, not {name}.")
    with action.changing() as decision:
        _require_publishable(decision, name)
        _check_generation(asked.project_id, name, asked.if_match)
        change = _activate(action, asked.project_id, reading.package)
    return Publishing(
        *change, [prompt.id for prompt in reading.package.prompts], reading.skipped
    ), reading.package


def roll_back_package(caller: Caller, asked: RollBackPackage) -> PackageChange:
    action = _action(caller, asked, asked.package_name)
    with action.changing() as decision:
        require_in_reach(decision, asked.project_id, asked.package_name)
        earlier = find_publication(asked.project_id, asked.package_name, asked.to)
        change = _activate(action, asked.project_id, open_publication(earlier).package)
        action.detail = f"{action.detail} from={asked.to}"
    return PackageChange(*change)


def withdraw_package(caller: Caller, asked: WithdrawPackage) -> Withdrawal:
    action = _action(caller, asked, asked.package_name)
    with action.changing() as decision:
        require_in_reach(decision, asked.project_id, asked.package_name)
        find_publication(asked.project_id, asked.package_name)
        _check_generation(asked.project_id, asked.package_name, asked.if_match)
        return Withdrawal(*_withdraw(action, asked.project_id, asked.package_name))


def quarantine_package(caller: Caller, asked: QuarantinePackage) -> Quarantining:
    project_id, name = asked.project_id, asked.package_name
    action = _action(caller, asked, name)
    with action.changing() as decision:
        require_in_reach(decision, project_id, name)
        if decision.reach.only:
            message = "A quarantine reaches the whole project, and your role does not."
            raise Denial(
                "outside_reach", message, hint=suggest_in_project("package withdraw", name)
            )
        change = _withdraw(action, project_id, name)
        digest = find_publication(project_id, name).content_digest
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
        return Quarantining(*change, copies)


def _action(caller: Caller, asked: Operation[Any], name: str) -> Action:
    return Action.of(caller, asked, Permission.PACKAGE_MANAGE, target=PACKAGE_NAME.or_none(name))


def _require_publishable(decision: Decision, name: str) -> None:
    """It says the same whether or not such a package exists."""
    if not decision.reach.has_package(name):
        raise Denial("outside_reach", f"You may publish only: {', '.join(decision.reach.only)}.")


def _current(project_id: str, name: str) -> Publication | None:
    heads = Head.objects.filter(project_id=project_id, package_name=name)
    head = heads.select_related("publication").first()
    return head.publication if head else None


def _check_generation(project_id: str, name: str, if_match: str | None) -> None:
    if (acceptable := generations_matching(if_match)) is None:
        return
    current = _current(project_id, name)
    if (generation := current.generation if current else 0) not in acceptable:
        raise Refusal(
            Reason.REQUEST_CONFLICT,
            f"Package {name} is at generation {generation}.",
            hint=suggest_in_project("package history", name),
            code="precondition_failed",
            status=412,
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
        return Change(project_id, package.name, current.generation, state, changed=False)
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
    return Change(project_id, package.name, generation, state, changed=True)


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
