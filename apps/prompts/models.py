"""The record of an execution. It says what happened, and nothing of what was said."""

from typing import Any

from django.db import models

from apps.access.models import Identity, Project
from apps.packages.models import Publication
from qinglong.core.refusals import Spent
from qinglong.core.triggers import AppendOnly

# A run that is still open this long after its deadline has lost its process.
GRACE_MS = 30_000


class RunStatus(models.TextChoices):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"


# The rows that a run points to are never deleted, and a constraint would have it lock them.
_UNLOCKED: dict[str, Any] = {
    "on_delete": models.DO_NOTHING,
    "db_constraint": False,
    "db_index": False,
    "related_name": "+",
}


class Run(AppendOnly):
    """One attempt at a request id, with its only step. Settling changes it, once."""

    refuse_update_when = (
        "OLD.status <> 'running' OR NEW.id <> OLD.id OR NEW.project_id <> OLD.project_id "
        "OR NEW.request_id <> OLD.request_id OR NEW.attempt <> OLD.attempt"
    )

    id = models.UUIDField(primary_key=True)
    project = models.ForeignKey(Project, **_UNLOCKED)
    request_id = models.CharField(max_length=128)
    attempt = models.IntegerField()
    identity = models.ForeignKey(Identity, **_UNLOCKED)
    audit_event_id = models.UUIDField()
    trace_id = models.CharField(max_length=128, null=True)

    publication = models.ForeignKey(Publication, **_UNLOCKED)
    package_name = models.CharField(max_length=63)
    prompt_id = models.CharField(max_length=63)
    provider = models.CharField(max_length=128)
    model = models.CharField(max_length=128)
    digest_key_id = models.IntegerField()
    request_digest = models.CharField(max_length=64)
    plan_digest = models.CharField(max_length=64)
    admitted_at_ms = models.BigIntegerField()
    deadline_at_ms = models.BigIntegerField()

    status = models.CharField(max_length=16, choices=RunStatus, default=RunStatus.RUNNING)
    spent = models.CharField(max_length=8, default=Spent.MAYBE)
    # Its process vanished, so nobody saw how the step ended.
    lost = models.BooleanField(default=False)
    finished_at_ms = models.BigIntegerField(null=True)
    finish_reason = models.CharField(max_length=16, null=True)
    echoed_model = models.CharField(max_length=128, null=True)
    input_tokens = models.IntegerField(null=True)
    output_tokens = models.IntegerField(null=True)
    # The refusal, in our own words, for a replay to repeat.
    reason = models.CharField(max_length=32, null=True)
    message = models.TextField(null=True)

    class Meta:
        constraints = [
            # The first promise: one attempt per request id may spend.
            models.UniqueConstraint(
                fields=["project", "request_id"],
                condition=~models.Q(spent="no"),
                name="request_spends_once",
            ),
            models.UniqueConstraint(
                fields=["project", "request_id", "attempt"], name="attempt_number_once"
            ),
            models.CheckConstraint(
                condition=~models.Q(status="running") | models.Q(spent="maybe"),
                name="running_may_have_spent",
            ),
        ]
        indexes = [
            models.Index(
                fields=["deadline_at_ms"], condition=models.Q(status="running"), name="open_runs"
            )
        ]

    @property
    def target(self) -> str:
        return f"{self.package_name}/{self.prompt_id}"


class Receipt(AppendOnly):
    """An event in a run's life. Its digest covers the run as it then stood: see receipts.py."""

    class Kind(models.TextChoices):
        ADMISSION = "admission"
        FINALIZATION = "finalization"

    pk = models.CompositePrimaryKey("run_id", "kind")
    run = models.ForeignKey(
        Run, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="receipts"
    )
    kind = models.CharField(max_length=16, choices=Kind)
    at_ms = models.BigIntegerField()
    digest = models.CharField(max_length=64)
