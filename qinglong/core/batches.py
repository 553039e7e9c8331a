"""Reading and writing many rows, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from django.db import IntegrityError, models, transaction
from django.db.models import QuerySet

from qinglong.core.database import durable_transaction


def batches_by_key(
    rows: QuerySet[Any, Any], column: str, size: int, key_of: Callable[[Any], object]
) -> Iterator[list[Any]]:
    """In the order of a unique column, with no cursor left open between batches."""
    remaining = rows = rows.order_by(column)
    while batch := list(remaining[:size]):
        yield batch
        remaining = rows.filter(**{f"{column}__gt": key_of(batch[-1])})


def insert_unless_overtaken(*batches: Sequence[models.Model]) -> bool:
    """Commit every batch, or none if somebody else has just written one of these rows."""
    with durable_transaction():
        try:
            with transaction.atomic():
                for rows in filter(None, batches):
                    type(rows[0])._default_manager.bulk_create(rows)
        except IntegrityError:
            return False
    return True
