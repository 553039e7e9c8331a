"""Packages and provider bindings as a reviewer sees them: no template, and no key."""

from typing import Any

from django.core.paginator import Page
from django.db.models import Q

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.console.admin.selectors.paging import read_page
from apps.packages.models import Head, Publication
from apps.packages.publications import find_publication, package_not_found
from apps.packages.selectors import summarize
from apps.secrets.models import ProviderBinding
from qinglong.core.identifiers import PACKAGE_NAME


def page_of_packages(*, caller: Caller, project_id: str, number: int) -> "Page[Any]":
    with Action(caller, "package.list", project_id, Permission.AUDIT_READ).reading():
        heads = Head.objects.filter(project_id=project_id).order_by("package_name")
        page = read_page(heads.values_list("publication_id", flat=True), number)
        return _summarized(page, "package_name")


def page_of_generations(*, caller: Caller, project_id: str, name: str, number: int) -> "Page[Any]":
    action = Action(
        caller,
        "package.history",
        project_id,
        Permission.AUDIT_READ,
        target=PACKAGE_NAME.or_none(name),
    )
    with action.reading():
        PACKAGE_NAME.check(name, "package name")
        generations = Publication.objects.filter(project_id=project_id, package_name=name)
        page = read_page(generations.order_by("-generation").values_list("id", flat=True), number)
        if not page.object_list:
            raise package_not_found(project_id, name)
        return _summarized(page, "-generation")


def generation_to_withdraw(*, caller: Caller, project_id: str, name: str) -> int:
    action = Action(
        caller,
        "package.history",
        project_id,
        Permission.PACKAGE_MANAGE,
        target=PACKAGE_NAME.or_none(name),
    )
    with action.reading():
        return find_publication(project_id, name).generation


def list_provider_bindings(*, caller: Caller, project_id: str) -> list[Any]:
    with Action(caller, "provider.list", project_id, Permission.AUDIT_READ).reading():
        bindings = ProviderBinding.objects.filter(project_id=project_id).order_by("provider")
        shown = ("provider", "origin", "updated_at_ms")
        return list(bindings.values(*shown, is_revoked=Q(ciphertext__isnull=True)))


def _summarized(ids: "Page[Any]", order: str) -> "Page[Any]":
    ids.object_list = summarize(Publication.objects.filter(id__in=ids.object_list).order_by(order))
    return ids
