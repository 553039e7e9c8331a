from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0002_search_indexes"),
    ]

    operations = [
        migrations.CreateModel(
            name="PruneMarker",
            fields=[
                ("number", models.BigIntegerField(primary_key=True, serialize=False)),
                ("pruned_at_ms", models.BigIntegerField()),
                ("through_row_id", models.BigIntegerField()),
                ("through_checkpoint", models.BigIntegerField()),
                ("before_ms", models.BigIntegerField()),
                ("before_run_id", models.UUIDField()),
                ("archive_digest", models.CharField(max_length=64, null=True)),
                ("mac_key_id", models.IntegerField()),
                ("mac", models.CharField(max_length=64)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.RemoveIndex(
            model_name="securityaudit",
            name="audit_by_project",
        ),
        migrations.RemoveIndex(
            model_name="securityaudit",
            name="audit_by_request",
        ),
        # Their tables stay, empty, for replicas of the last release that are still serving.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.DeleteModel(name="Stretch"),
                migrations.DeleteModel(name="RowGroup"),
            ],
            database_operations=[
                migrations.RunSQL(["DELETE FROM audit_stretch", "DELETE FROM audit_rowgroup"], [])
            ],
        ),
    ]
