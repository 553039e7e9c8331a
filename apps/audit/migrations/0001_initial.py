import uuid

from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                ("number", models.BigIntegerField(primary_key=True, serialize=False)),
                ("sealed_at_ms", models.BigIntegerField()),
                ("total_rows", models.BigIntegerField()),
                ("last_row_id", models.BigIntegerField()),
                ("previous_digest", models.CharField(max_length=64, null=True)),
                ("digest", models.CharField(max_length=64)),
                ("mac_key_id", models.IntegerField()),
                ("mac", models.CharField(max_length=64)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="SealedRow",
            fields=[
                ("row_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("checkpoint_number", models.BigIntegerField(db_index=True)),
                ("mac_prefix", models.CharField(max_length=32)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="RowGroup",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("after_id", models.BigIntegerField()),
                ("project_id", models.CharField(max_length=128)),
                ("operation_id", models.CharField(max_length=64)),
                ("outcome", models.CharField(max_length=32)),
                ("verdict", models.CharField(max_length=8)),
                ("subject_id", models.CharField(max_length=255, null=True)),
                ("target", models.CharField(max_length=255, null=True)),
                ("credential_id", models.CharField(max_length=64, null=True)),
                ("row_ids", models.TextField(help_text="Separated by spaces.")),
            ],
            options={
                "indexes": [
                    models.Index(
                        fields=["project_id", "operation_id", "after_id"],
                        name="group_by_operation_id",
                    ),
                    models.Index(
                        fields=["project_id", "outcome", "after_id"], name="group_by_outcome"
                    ),
                    models.Index(
                        fields=["project_id", "verdict", "after_id"], name="group_by_verdict"
                    ),
                    models.Index(
                        fields=["project_id", "subject_id", "after_id"], name="group_by_subject_id"
                    ),
                    models.Index(
                        fields=["project_id", "target", "after_id"], name="group_by_target"
                    ),
                    models.Index(
                        fields=["project_id", "credential_id", "after_id"],
                        name="group_by_credential_id",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="SecurityAudit",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("event_id", models.UUIDField(default=uuid.uuid4, unique=True)),
                ("request_id", models.CharField(max_length=128)),
                ("operation_id", models.CharField(max_length=64)),
                ("project_id", models.CharField(max_length=128, null=True)),
                ("subject_type", models.CharField(max_length=16, null=True)),
                ("subject_id", models.CharField(max_length=255, null=True)),
                ("authentication_id", models.CharField(max_length=128, null=True)),
                (
                    "outcome",
                    models.CharField(
                        choices=[
                            ("allowed", "Allowed"),
                            ("denied", "Denied"),
                            ("approval_required", "Approval Required"),
                            ("authorization_unavailable", "Authorization Unavailable"),
                            ("authentication_rejected", "Authentication Rejected"),
                            ("authentication_unavailable", "Authentication Unavailable"),
                        ],
                        max_length=32,
                    ),
                ),
                ("reasons", models.CharField(help_text="Separated by commas.", max_length=520)),
                ("project_version", models.IntegerField(null=True)),
                ("binding_version", models.IntegerField(null=True)),
                ("occurred_at_ms", models.BigIntegerField()),
                ("target", models.CharField(max_length=255, null=True)),
                ("detail", models.CharField(max_length=255, null=True)),
                ("credential_id", models.CharField(max_length=64, null=True)),
                ("source_address", models.CharField(max_length=64, null=True)),
                ("caller_event_id", models.CharField(max_length=36, null=True)),
                ("mac_key_id", models.IntegerField()),
                ("mac", models.CharField(max_length=64)),
            ],
            options={
                "indexes": [
                    models.Index(fields=["project_id", "id"], name="audit_by_project"),
                    models.Index(fields=["request_id"], name="audit_by_request"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Stretch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("after_id", models.BigIntegerField()),
                ("through_id", models.BigIntegerField()),
                ("project_id", models.CharField(max_length=128)),
                ("day", models.IntegerField(help_text="Days since the epoch, in UTC.")),
                ("first_at_ms", models.BigIntegerField()),
                ("last_at_ms", models.BigIntegerField()),
                ("refusals", models.IntegerField()),
            ],
            options={
                "indexes": [models.Index(fields=["project_id", "day"], name="stretch_by_day")],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("after_id", "project_id", "day"), name="indexed_once"
                    )
                ],
            },
        ),
    ]
