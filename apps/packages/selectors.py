"""Listing packages and their generations, without their templates."""

from django.db.models import Exists, OuterRef, QuerySet

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.packages.models import Head, Publication, Quarantine
from apps.packages.publications import package_not_found
from qinglong.core.clock import format_time
from qinglong.core.identifiers import PACKAGE_NAME

Summary = dict[str, object]


def list_packages(*, caller: Caller, project_id: str) -> list[Summary]:
    with _listing(caller, "package.list", project_id).reading():
        current = Head.objects.filter(project_id=project_id).values("publication_id")
        return _summaries(Publication.objects.filter(id__in=current).order_by("package_name"))


def package_history(*, caller: Caller, project_id: str, name: str) -> list[Summary]:
    with _listing(caller, "package.history", project_id, target=name).reading():
        PACKAGE_NAME.check(name, "package name")
        generations = Publication.objects.filter(project_id=project_id, package_name=name)
        if summaries := _summaries(generations.order_by("-generation")):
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


def _summaries(publications: QuerySet[Publication]) -> list[Summary]:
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
