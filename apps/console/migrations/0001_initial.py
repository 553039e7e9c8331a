from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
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
    ]
