"""Triggers that keep history from being rewritten, even by somebody with a SQL prompt.

They are derived from the models and put back after every `migrate`, since SQLite drops a
table's triggers whenever a migration rebuilds it.
"""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from django.apps import apps
from django.db import connection, models

_REFUSING_FUNCTION = """
    CREATE OR REPLACE FUNCTION ql3_refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ' is append-only';
    END $$
"""


class AppendOnly(models.Model):
    """The database refuses to delete such rows, or to update them while the condition holds."""

    refuse_update_when: ClassVar[str] = "TRUE"

    class Meta:
        abstract = True


def install_triggers() -> None:
    missing = missing_triggers()
    with connection.cursor() as cursor:
        if missing and connection.vendor == "postgresql":
            cursor.execute(_REFUSING_FUNCTION)
        for statement in missing.values():
            cursor.execute(statement)


def missing_triggers() -> dict[str, str]:
    """Map each trigger that is absent or disabled to the statement that makes it."""
    if connection.vendor == "postgresql":
        define = _postgresql_triggers
        listing = "SELECT tgname FROM pg_trigger WHERE tgenabled IN ('O', 'A')"
    else:
        define = _sqlite_triggers
        listing = "SELECT name FROM sqlite_master WHERE type = 'trigger'"
    with connection.cursor() as cursor:
        cursor.execute(listing)
        present = {name for (name,) in cursor.fetchall()}
    tables = connection.introspection.table_names()
    return {
        name: statement
        for model in apps.get_models()
        if issubclass(model, AppendOnly) and model._meta.db_table in tables
        for name, statement in define(model)
        if name not in present
    }


def _postgresql_triggers(model: type[AppendOnly]) -> Iterator[tuple[str, str]]:
    table = model._meta.db_table
    scopes = {
        "update": f"ROW WHEN ({model.refuse_update_when})",
        "delete": "ROW",
        "truncate": "STATEMENT",
    }
    for event, scope in scopes.items():
        name = f"{table}_no_{event}"
        yield (
            name,
            f"CREATE OR REPLACE TRIGGER {name} BEFORE {event} ON {table} "
            f"FOR EACH {scope} EXECUTE FUNCTION ql3_refuse_change()",
        )


def _sqlite_triggers(model: type[AppendOnly]) -> Iterator[tuple[str, str]]:
    table = model._meta.db_table
    # INSERT OR REPLACE deletes the row it collides with, and fires no delete trigger.
    collides = " OR ".join(
        f"EXISTS (SELECT 1 FROM {table} WHERE {match})" for match in _unique_matches(model)
    )
    conditions = {"update": model.refuse_update_when, "delete": "TRUE", "insert": collides}
    for event, condition in conditions.items():
        name = f"{table}_no_{'replace' if event == 'insert' else event}"
        yield (
            name,
            f"CREATE TRIGGER {name} BEFORE {event} ON {table} WHEN {condition} "
            f"BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END",
        )


def _unique_matches(model: type[AppendOnly]) -> Iterator[str]:
    """For each unique key, SQL that finds the row with which NEW would collide."""
    meta = model._meta
    keys = [
        meta.pk_fields,
        *([field] for field in meta.fields if field.unique and not field.primary_key),
    ]
    for fields in keys:
        yield _same_values(fields)
    for constraint in meta.constraints:
        if isinstance(constraint, models.UniqueConstraint):
            match = _same_values(meta.get_field(name) for name in constraint.fields)
            condition = constraint._get_condition_sql(model, connection.schema_editor())  # type: ignore[attr-defined]
            yield f"{match} AND {condition}" if condition else match


def _same_values(fields: Iterable[Any]) -> str:
    return " AND ".join(f"{field.column} = NEW.{field.column}" for field in fields)
