"""Listing packages and their generations, without their templates."""

from django.db.models import Exists, OuterRef, QuerySet

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.packages.models import Head, Publication, Quarantine
from apps.packages.operations import Generations, ListGenerations, ListPackages, Packages, Summary
from apps.packages.publications import package_not_found
from qinglong.core.clock import format_time
from qinglong.core.identifiers import PACKAGE_NAME
from qinglong.core.operations import number_in

# Viewers may see what is published, and so may publishers and auditors, who are no viewers.
_ALSO_SEE = (Permission.PACKAGE_MANAGE, Permission.AUDIT_READ)


def list_packages(caller: Caller, asked: ListPackages) -> Packages:
    with Action.of(caller, asked, Permission.PROJECT_READ, or_else=_ALSO_SEE).reading() as decision:
        heads = Head.objects.filter(project_id=asked.project_id).order_by("package_name")
        if decision.reach.only:
            heads = heads.filter(package_name__in=decision.reach.packages)
        if asked.after is not None:
            heads = heads.filter(
                package_name__gt=PACKAGE_NAME.check(asked.after, "name to list after")
            )
        # Two statements, so that no planner can choose to scan the publications.
        ids = list(heads.values_list("publication_id", flat=True)[: asked.limit + 1])
        current = Publication.objects.filter(id__in=ids).order_by("package_name")
        packages, next_name = asked.page(
            _summaries(current, asked.limit + 1), lambda each: each.name
        )
    return Packages(packages, asked.project_id, next=next_name)


def list_generations(caller: Caller, asked: ListGenerations) -> Generations:
    name = asked.package_name
    action = Action.of(
        caller, asked, Permission.PROJECT_READ, or_else=_ALSO_SEE, target=PACKAGE_NAME.or_none(name)
    )
    with action.reading() as decision:
        rows = Publication.objects.filter(project_id=asked.project_id, package_name=name)
        if not (decision.reach.has_package(name) and rows.exists()):
            raise package_not_found(asked.project_id, name)
        if asked.after is not None:
            rows = rows.filter(generation__lt=number_in(asked.after))
        summaries = _summaries(rows.order_by("-generation"), asked.limit + 1)
        generations, next_generation = asked.page(summaries, lambda each: each.generation)
    return Generations(generations, name, next=next_generation)


def _summaries(publications: QuerySet[Publication], limit: int) -> list[Summary]:
    quarantine = Quarantine.objects.filter(
        project=OuterRef("project"), content_digest=OuterRef("content_digest")
    )
    rows = publications.defer("document").select_related("published_by")
    return [
        Summary(
            row.package_name,
            row.generation,
            row.state,
            row.quarantined,
            row.version,
            format_time(row.published_at_ms),
            row.published_by.name,
        )
        for row in rows.annotate(quarantined=Exists(quarantine))[:limit]
    ]
