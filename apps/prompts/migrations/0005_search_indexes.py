from django.db import migrations, models

from qinglong.core.indexes import AddIndexBesideWriters


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("prompts", "0004_steps_and_outages"),
    ]

    operations = [
        AddIndexBesideWriters(
            model_name="run",
            index=models.Index(fields=["project", "admitted_at_ms"], name="runs_by_time"),
        ),
        AddIndexBesideWriters(
            model_name="run",
            index=models.Index(
                fields=["project", "identity", "admitted_at_ms"], name="runs_by_caller"
            ),
        ),
        AddIndexBesideWriters(
            model_name="run",
            index=models.Index(
                fields=["project", "prompt_id", "admitted_at_ms"], name="runs_by_prompt"
            ),
        ),
        AddIndexBesideWriters(
            model_name="run",
            index=models.Index(
                condition=models.Q(("reason__isnull", False)),
                fields=["project", "admitted_at_ms"],
                name="failed_runs_by_time",
            ),
        ),
    ]
