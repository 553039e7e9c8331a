"""Listing packages and their generations, without their templates."""

from typing import TypedDict

import msgspec
from django.db.models import Exists, OuterRef, QuerySet

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.packages.models import Head, Publication, Quarantine
from apps.packages.publications import package_not_found
from qinglong.core.clock import format_time
from qinglong.core.identifiers import PACKAGE_NAME


class Summary(TypedDict):
    name: str
    generation: int
    state: str
    quarantined: bool
    version: str | None
    publishedAt: str
    publishedBy: str


class Page(msgspec.Struct, frozen=True):
    packages: list[Summary]
    # The name to continue after, if there are more.
    next: str | None


def list_packages(*, caller: Caller, project_id: str) -> list[Summary]:
    with _listing(caller, "package.list", project_id).reading():
        current = Head.objects.filter(project_id=project_id).values("publication_id")
        return summarize(Publication.objects.filter(id__in=current).order_by("package_name"))


def page_of_packages(*, caller: Caller, project_id: str, after: str | None, limit: int) -> Page:
    with _listing(caller, "package.list", project_id).reading():
        heads = Head.objects.filter(project_id=project_id).order_by("package_name")
        if after is not None:
            heads = heads.filter(package_name__gt=PACKAGE_NAME.check(after, "name to list after"))
        # Two statements, so that no planner can choose to scan the publications.
        ids = list(heads.values_list("publication_id", flat=True)[: limit + 1])
        packages = summarize(
            Publication.objects.filter(id__in=ids[:limit]).order_by("package_name")
        )
    return Page(packages, packages[-1]["name"] if len(ids) > limit else None)


def package_history(*, caller: Caller, project_id: str, name: str) -> list[Summary]:
    with _listing(
        caller, "package.history", project_id, target=PACKAGE_NAME.or_none(name)
    ).reading():
        PACKAGE_NAME.check(name, "package name")
        generations = Publication.objects.filter(project_id=project_id, package_name=name)
        if summaries := summarize(generations.order_by("-generation")):
            return summaries
        raise package_not_found(project_id, name)


def _listing(caller: Caller, operation: str, project_id: str, target: str | None = None) -> Action:
    # Viewers may see what is published, and so may publishers, who hold no viewer's permission.
    return Action(
        caller,
        operation,
        project_id,
        Permission.PROJECT_READ,
        or_else=Permission.PACKAGE_MANAGE,
        target=target,
    )


def summarize(publications: QuerySet[Publication]) -> list[Summary]:
    quarantine = Quarantine.objects.filter(
        project=OuterRef("project"), content_digest=OuterRef("content_digest")
    )
    rows = publications.defer("document").select_related("published_by")
    return [
        {
            "name": row.package_name,
            "generation": row.generation,
            "state": row.state,
            "quarantined": row.quarantined,
            "version": row.version,
            "publishedAt": format_time(row.published_at_ms),
            "publishedBy": row.published_by.name,
        }
        for row in rows.annotate(quarantined=Exists(quarantine))
    ]
