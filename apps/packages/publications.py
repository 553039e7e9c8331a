"""Reading stored publications, each checked against its digest."""

import hashlib
from functools import lru_cache

import msgspec
from django.db import Error

from apps.access.policy import Decision
from apps.packages.content import Package
from apps.packages.models import Head, Publication, State
from qinglong.core.database import is_bug
from qinglong.core.documents import Document
from qinglong.core.hints import suggest, suggest_in_project
from qinglong.core.identifiers import PACKAGE_NAME
from qinglong.core.refusals import Reason, Refusal
from qinglong.core.statements import Statement, queue_statement, run_statement

# LIMIT 2 lets a duplicate be noticed, where LIMIT 1 would pick one of the two.
_CURRENT = """
    FROM packages_head head
    JOIN packages_publication publication ON publication.id = head.publication_id
    WHERE head.project_id = %s AND head.package_name = %s
    LIMIT 2
"""
_CATALOG_QUERY = f"SELECT publication.document, publication.digest {_CURRENT}"
_HEAD_QUERY = f"SELECT publication.id, publication.digest {_CURRENT}"


class Published(Document, tag_field="schema", tag="qinglong/package-publication@v1"):
    """The stored document. It names its own place, so a row that has drifted is noticed."""

    project_id: str
    generation: int
    state: State
    previous_digest: str | None
    package: Package


class Current(msgspec.Struct, frozen=True):
    """Where a head points, without the document."""

    publication_id: int
    digest: str


def read_current(project_id: str, package_name: str) -> Published | None:
    """The catalog query."""
    try:
        rows = run_statement(_CATALOG_QUERY, project_id, package_name)
    except Error as error:
        if is_bug(error):
            raise
        raise _damaged(package_name) from None
    if len(rows) > 1:
        raise _damaged(package_name)
    if not rows:
        return None
    document, digest = rows[0]
    return _verified(document, digest, project_id, package_name)


def queue_head_query(project_id: str, package_name: str) -> Statement:
    return queue_statement(_HEAD_QUERY, project_id, package_name)


def current_from(head_query: Statement, project_id: str, package_name: str) -> Current:
    match head_query.rows():
        case []:
            raise package_not_found(project_id, package_name)
        case [row]:
            return Current(*row)
    raise _damaged(package_name)


@lru_cache(maxsize=32)
def load(current: Current, project_id: str, package_name: str) -> Published:
    """A digest fixes its document, so this may be remembered. Which one is current may not."""
    stored = Publication.objects.values_list("document", flat=True).get(id=current.publication_id)
    return _verified(stored, current.digest, project_id, package_name)


def find_publication(project_id: str, name: str, generation: int | None = None) -> Publication:
    """That generation of the package, or else its latest."""
    PACKAGE_NAME.check(name, "package name")
    rows = Publication.objects.filter(project_id=project_id, package_name=name)
    if generation is not None:
        rows = rows.filter(generation=generation)
    if row := rows.order_by("-generation").first():
        return row
    if not Head.objects.filter(project_id=project_id, package_name=name).exists():
        raise package_not_found(project_id, name)
    message = f"Package {name} has no generation {generation}."
    raise Refusal(
        Reason.PACKAGE_NOT_FOUND, message, hint=suggest_in_project("package history", name)
    )


def open_publication(row: Publication) -> Published:
    return _verified(row.document, row.digest, row.project_id, row.package_name)


def require_in_reach(decision: Decision, project_id: str, package_name: str) -> None:
    if not decision.reach.has_package(package_name):
        raise package_not_found(project_id, package_name)


def package_not_found(project_id: str, package_name: str) -> Refusal:
    return Refusal(
        Reason.PACKAGE_NOT_FOUND,
        f"Project {project_id} has no package {package_name}.",
        hint=suggest_in_project("package list"),
    )


def _verified(document: str, digest: str, project_id: str, package_name: str) -> Published:
    if not isinstance(document, str) or hashlib.sha256(document.encode()).hexdigest() != digest:
        raise _damaged(package_name)
    try:
        published = msgspec.json.decode(document, type=Published)
    except msgspec.DecodeError:
        raise _damaged(package_name) from None
    if (published.project_id, published.package.name) != (project_id, package_name):
        raise _damaged(package_name)
    return published


def _damaged(package_name: str) -> Refusal:
    return Refusal(
        Reason.UNAVAILABLE,
        f"The stored publication of package {package_name} cannot be read.",
        hint=suggest("doctor"),
    )
