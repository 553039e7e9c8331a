from django.db import migrations, models

from qinglong.core.indexes import AddIndexBesideWriters


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("audit", "0001_initial"),
    ]

    operations = [
        AddIndexBesideWriters(
            model_name="securityaudit",
            index=models.Index(
                fields=["request_id", "project_id", "occurred_at_ms"], name="audit_by_request_id"
            ),
        ),
        AddIndexBesideWriters(
            model_name="securityaudit",
            index=models.Index(fields=["project_id", "occurred_at_ms"], name="audit_by_time"),
        ),
        AddIndexBesideWriters(
            model_name="securityaudit",
            index=models.Index(
                fields=["project_id", "subject_id", "occurred_at_ms", "id", "target"],
                name="audit_by_subject",
            ),
        ),
        AddIndexBesideWriters(
            model_name="securityaudit",
            index=models.Index(
                fields=["project_id", "target", "occurred_at_ms", "id", "subject_id"],
                name="audit_by_target",
            ),
        ),
        AddIndexBesideWriters(
            model_name="securityaudit",
            index=models.Index(
                fields=["project_id", "credential_id", "occurred_at_ms", "id", "target"],
                name="audit_by_credential",
            ),
        ),
        AddIndexBesideWriters(
            model_name="securityaudit",
            index=models.Index(
                condition=models.Q(("operation_id", "prompt.execute"), _negated=True),
                fields=["project_id", "operation_id", "occurred_at_ms", "id", "subject_id"],
                name="audit_by_operation",
            ),
        ),
        AddIndexBesideWriters(
            model_name="securityaudit",
            index=models.Index(
                condition=models.Q(("outcome", "allowed"), _negated=True),
                fields=["project_id", "occurred_at_ms", "id", "outcome"],
                name="audit_refusals",
            ),
        ),
        AddIndexBesideWriters(
            model_name="securityaudit",
            index=models.Index(
                condition=models.Q(("outcome", "allowed"), _negated=True),
                fields=["project_id", "outcome", "occurred_at_ms", "id"],
                name="audit_refusals_by_outcome",
            ),
        ),
        AddIndexBesideWriters(
            model_name="securityaudit",
            index=models.Index(
                condition=models.Q(("outcome", "denied")),
                fields=["project_id", "outcome", "detail", "occurred_at_ms"],
                name="audit_denials_by_detail",
            ),
        ),
    ]
