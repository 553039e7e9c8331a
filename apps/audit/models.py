"""The audit row, the checkpoints that seal it, and the index that readers build over it."""

import uuid

from django.db import models

from apps.audit.events import AuditEvent, EventSubject, Fence
from qinglong.core.triggers import AppendOnly


class Outcome(models.TextChoices):
    ALLOWED = "allowed"
    DENIED = "denied"
    APPROVAL_REQUIRED = "approval_required"
    AUTHORIZATION_UNAVAILABLE = "authorization_unavailable"
    AUTHENTICATION_REJECTED = "authentication_rejected"
    AUTHENTICATION_UNAVAILABLE = "authentication_unavailable"


class SecurityAudit(AppendOnly):
    """One decision. It names things by value, so that it outlives them and reads on its own."""

    event_id = models.UUIDField(unique=True, default=uuid.uuid4)
    request_id = models.CharField(max_length=128)
    operation_id = models.CharField(max_length=64)
    project_id = models.CharField(max_length=128, null=True)
    subject_type = models.CharField(max_length=16, null=True)
    subject_id = models.CharField(max_length=255, null=True)
    authentication_id = models.CharField(max_length=128, null=True)
    outcome = models.CharField(max_length=32, choices=Outcome)
    reasons = models.CharField(max_length=520, help_text="Separated by commas.")
    project_version = models.IntegerField(null=True)
    binding_version = models.IntegerField(null=True)
    occurred_at_ms = models.BigIntegerField()
    target = models.CharField(max_length=255, null=True)
    detail = models.CharField(max_length=255, null=True)
    credential_id = models.CharField(max_length=64, null=True)
    source_address = models.CharField(max_length=64, null=True)
    caller_event_id = models.CharField(max_length=36, null=True)
    mac_key_id = models.IntegerField()
    mac = models.CharField(max_length=64)

    class Meta:
        indexes = [
            models.Index(fields=["project_id", "id"], name="audit_by_project"),
            models.Index(fields=["request_id"], name="audit_by_request"),
        ]

    def document(self) -> AuditEvent:
        subject = self.subject_id and EventSubject(self.subject_type, self.subject_id)
        fence = self.project_version and Fence(self.project_version, self.binding_version)
        return AuditEvent(
            self.id,
            str(self.event_id),
            self.request_id,
            self.operation_id,
            self.project_id,
            subject or None,
            self.authentication_id,
            self.outcome,
            self.reasons.split(","),
            fence or None,
            self.occurred_at_ms,
            self.target,
            self.detail,
            self.credential_id,
            self.source_address,
            self.caller_event_id,
            self.mac_key_id,
            self.mac,
        )


class Checkpoint(AppendOnly):
    """A link in the chain of seals. Its digest covers its rows and the link before it."""

    number = models.BigIntegerField(primary_key=True)
    sealed_at_ms = models.BigIntegerField()
    # Both count from the start of the chain.
    total_rows = models.BigIntegerField()
    last_row_id = models.BigIntegerField()
    previous_digest = models.CharField(max_length=64, null=True)
    digest = models.CharField(max_length=64)
    mac_key_id = models.IntegerField()
    mac = models.CharField(max_length=64)


class SealedRow(AppendOnly):
    """Says which checkpoint covers a row.

    A range of ids would not do: PostgreSQL skips some and commits the rest out of order.
    """

    MAC_LENGTH = 32

    row_id = models.BigIntegerField(primary_key=True)
    checkpoint_number = models.BigIntegerField(db_index=True)
    mac_prefix = models.CharField(max_length=MAC_LENGTH)


class Stretch(models.Model):
    """What one project did on one day, among a run of ids that has been indexed."""

    # The run of ids, which is the same for every project and day in it.
    after_id = models.BigIntegerField()
    through_id = models.BigIntegerField()
    # Empty for the rows that have no project.
    project_id = models.CharField(max_length=128)
    day = models.IntegerField(help_text="Days since the epoch, in UTC.")
    first_at_ms = models.BigIntegerField()
    last_at_ms = models.BigIntegerField()
    refusals = models.IntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["after_id", "project_id", "day"], name="indexed_once")
        ]
        indexes = [models.Index(fields=["project_id", "day"], name="stretch_by_day")]


class RowGroup(models.Model):
    """The rows of one run of ids that agree in every column that a reviewer can filter by."""

    after_id = models.BigIntegerField()
    project_id = models.CharField(max_length=128)
    operation_id = models.CharField(max_length=64)
    outcome = models.CharField(max_length=32)
    # "allowed" or "refused", so that one index lists every kind of refusal in order.
    verdict = models.CharField(max_length=8)
    subject_id = models.CharField(max_length=255, null=True)
    target = models.CharField(max_length=255, null=True)
    credential_id = models.CharField(max_length=64, null=True)
    row_ids = models.TextField(help_text="Separated by spaces.")

    class Meta:
        indexes = [
            models.Index(fields=["project_id", column, "after_id"], name=f"group_by_{column}")
            for column in (
                "operation_id",
                "outcome",
                "verdict",
                "subject_id",
                "target",
                "credential_id",
            )
        ]
