from typing import Any

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


def store_pruned_ids_once(apps: Any, schema_editor: Any) -> None:
    """SQLite would keep each in the table, and again in the index of its primary key."""
    if schema_editor.connection.vendor == "sqlite":
        model = apps.get_model("prompts", "PrunedRequest")
        statement, _ = schema_editor.table_sql(model)
        schema_editor.delete_model(model)
        schema_editor.execute(f"{statement} WITHOUT ROWID")


class Migration(migrations.Migration):
    dependencies = [
        ("access", "0003_limits_and_logins"),
        ("audit", "0003_pruning"),
        ("packages", "0001_initial"),
        ("prompts", "0005_search_indexes"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="DayTotal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("starts_at_ms", models.BigIntegerField()),
                ("ends_at_ms", models.BigIntegerField(db_index=True)),
                ("is_final", models.BooleanField(default=False)),
                ("package_name", models.CharField(max_length=63)),
                ("prompt_id", models.CharField(max_length=63)),
                ("provider", models.CharField(max_length=128)),
                ("model", models.CharField(max_length=128)),
                ("status", models.CharField(max_length=16)),
                ("reason", models.CharField(max_length=32, null=True)),
                ("is_test", models.BooleanField()),
                ("runs", models.BigIntegerField()),
                ("failed", models.BigIntegerField()),
                ("answered", models.BigIntegerField()),
                ("answer_ms", models.BigIntegerField()),
                ("calls", models.BigIntegerField()),
                ("tokens", models.BigIntegerField()),
                ("cost_micros", models.BigIntegerField()),
                ("estimated", models.BigIntegerField()),
                ("unpriced", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="PrunedRequest",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "project_id",
                        "request_id",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("project_id", models.CharField(max_length=128)),
                ("request_id", models.CharField(max_length=128)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.AddField(
            model_name="daytotal",
            name="identity",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="daytotal",
            name="project",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="access.project",
            ),
        ),
        migrations.AddField(
            model_name="daytotal",
            name="publication",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="packages.publication",
            ),
        ),
        migrations.AddIndex(
            model_name="daytotal",
            index=models.Index(
                fields=["project", "starts_at_ms", "ends_at_ms", "is_final"], name="totals_by_time"
            ),
        ),
        migrations.RunPython(store_pruned_ids_once, migrations.RunPython.noop),
        # Their tables stay, empty, for replicas of the last release that are still serving.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.DeleteModel(name="RunTotal"),
                migrations.DeleteModel(name="UseTotal"),
            ],
            database_operations=[
                migrations.RunSQL(
                    ["DELETE FROM prompts_runtotal", "DELETE FROM prompts_usetotal"], []
                )
            ],
        ),
    ]
