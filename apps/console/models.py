"""What reviewers add up from the runs, so that no request has to count."""

from django.db import models


class RunTotal(models.Model):
    """One project's executions on one day, among a range of run ids that has been added up."""

    after_id = models.UUIDField()
    through_id = models.UUIDField()
    project_id = models.CharField(max_length=128)
    day = models.IntegerField(help_text="Days since the epoch, in UTC.")
    executions = models.IntegerField()
    failures = models.IntegerField()
    tokens = models.BigIntegerField()
    latest_failures = models.TextField(help_text="A few run ids, separated by spaces.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["after_id", "project_id", "day"], name="totalled_once")
        ]
        indexes = [models.Index(fields=["project_id", "day"], name="total_by_day")]
