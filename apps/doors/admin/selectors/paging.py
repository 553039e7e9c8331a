"""Pages of the lists that grow with people and packages, not with traffic."""

from typing import Any

from django.core.paginator import Page, Paginator
from django.db.models import QuerySet

PAGE_ROWS = 50


def read_page(rows: QuerySet[Any, Any], number: int) -> "Page[Any]":
    page = Paginator(rows, PAGE_ROWS).get_page(number)
    page.object_list = list(page.object_list)
    return page
