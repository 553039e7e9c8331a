import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

import qinglong.core.refusals


def vacuum_runs_often(apps: object, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Each settled run leaves a dead entry in `open_runs`, which every execution reads."""
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(
            "ALTER TABLE prompts_run SET "
            "(autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_scale_factor = 0.01)"
        )


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("access", "0001_initial"),
        ("packages", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("request_id", models.CharField(max_length=128)),
                ("attempt", models.IntegerField()),
                ("audit_event_id", models.UUIDField()),
                ("trace_id", models.CharField(max_length=128, null=True)),
                ("package_name", models.CharField(max_length=63)),
                ("prompt_id", models.CharField(max_length=63)),
                ("provider", models.CharField(max_length=128)),
                ("model", models.CharField(max_length=128)),
                ("digest_key_id", models.IntegerField()),
                ("request_digest", models.CharField(max_length=64)),
                ("plan_digest", models.CharField(max_length=64)),
                ("admitted_at_ms", models.BigIntegerField()),
                ("deadline_at_ms", models.BigIntegerField()),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("running", "Running"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("timed_out", "Timed Out"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="running",
                        max_length=16,
                    ),
                ),
                (
                    "spent",
                    models.CharField(default=qinglong.core.refusals.Spent["MAYBE"], max_length=8),
                ),
                ("lost", models.BooleanField(default=False)),
                ("finished_at_ms", models.BigIntegerField(null=True)),
                ("finish_reason", models.CharField(max_length=16, null=True)),
                ("echoed_model", models.CharField(max_length=128, null=True)),
                ("input_tokens", models.IntegerField(null=True)),
                ("output_tokens", models.IntegerField(null=True)),
                ("charged_tokens", models.BigIntegerField()),
                ("cost_micros", models.BigIntegerField(null=True)),
                ("reason", models.CharField(max_length=32, null=True)),
                ("message", models.TextField(null=True)),
                (
                    "identity",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="access.project",
                    ),
                ),
                (
                    "publication",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="packages.publication",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="KeptAnswer",
            fields=[
                (
                    "run",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="kept_answer",
                        serialize=False,
                        to="prompts.run",
                    ),
                ),
                ("expires_at_ms", models.BigIntegerField(db_index=True)),
                ("output_bytes", models.IntegerField()),
                ("content_digest", models.CharField(max_length=64)),
                ("retention_digest", models.CharField(max_length=64)),
                ("key_id", models.IntegerField()),
                ("ciphertext", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="Price",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("provider", models.CharField(max_length=128)),
                ("model", models.CharField(max_length=128)),
                ("input_micros", models.BigIntegerField()),
                ("output_micros", models.BigIntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("provider", "model"), name="one_price")
                ],
            },
        ),
        migrations.CreateModel(
            name="Receipt",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run_id",
                        "kind",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[("admission", "Admission"), ("finalization", "Finalization")],
                        max_length=16,
                    ),
                ),
                ("at_ms", models.BigIntegerField()),
                ("digest", models.CharField(max_length=64)),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="receipts",
                        to="prompts.run",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="RunTotal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("after_id", models.UUIDField()),
                ("through_id", models.UUIDField()),
                ("project_id", models.CharField(max_length=128)),
                ("day", models.IntegerField(help_text="Days since the epoch, in UTC.")),
                ("executions", models.IntegerField()),
                ("failures", models.IntegerField()),
                ("tokens", models.BigIntegerField()),
                (
                    "latest_failures",
                    models.TextField(help_text="A few run ids, separated by spaces."),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["project_id", "day"], name="total_by_day")],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("after_id", "project_id", "day"), name="totalled_once"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("caller_id", models.BigIntegerField()),
                ("starts_at_ms", models.BigIntegerField()),
                ("ends_at_ms", models.BigIntegerField()),
                ("calls", models.BigIntegerField()),
                ("tokens", models.BigIntegerField()),
                ("cost_micros", models.BigIntegerField()),
                (
                    "project",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="access.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="UseTotal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("through_id", models.UUIDField()),
                ("project_id", models.CharField(max_length=128)),
                ("day", models.IntegerField()),
                ("package_name", models.CharField(max_length=63)),
                ("prompt_id", models.CharField(max_length=63)),
                ("calls", models.IntegerField()),
                ("estimated_calls", models.IntegerField()),
                ("tokens", models.BigIntegerField()),
                ("cost", models.BigIntegerField(help_text="In micros.")),
                (
                    "identity",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Budget",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "window",
                    models.CharField(
                        choices=[
                            ("minute", "Minute"),
                            ("hour", "Hour"),
                            ("day", "Day"),
                            ("month", "Month"),
                        ],
                        max_length=8,
                    ),
                ),
                ("per_caller", models.BooleanField()),
                ("max_calls", models.BigIntegerField(null=True)),
                ("max_tokens", models.BigIntegerField(null=True)),
                ("max_cost_micros", models.BigIntegerField(null=True)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        to="access.project",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("project", "window", "per_caller"), name="one_budget"
                    )
                ],
            },
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("status", "running")),
                fields=["deadline_at_ms"],
                name="open_runs",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("spent", "no"), _negated=True),
                fields=("project", "request_id"),
                name="request_spends_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                fields=("project", "request_id", "attempt"), name="attempt_number_once"
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("status", "running"), _negated=True),
                    ("spent", "maybe"),
                    _connector="OR",
                ),
                name="running_may_have_spent",
            ),
        ),
        migrations.AddConstraint(
            model_name="tally",
            constraint=models.UniqueConstraint(
                fields=("project", "caller_id", "starts_at_ms", "ends_at_ms"), name="one_tally"
            ),
        ),
        migrations.AddIndex(
            model_name="usetotal",
            index=models.Index(fields=["project_id", "day"], name="use_by_day"),
        ),
        migrations.RunPython(vacuum_runs_often, migrations.RunPython.noop),
    ]
