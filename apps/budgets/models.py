"""Budgets, and the running sums that are held against them."""

from django.db import models

from apps.access.models import Project
from apps.budgets.operations import Window


class Budget(models.Model):
    """A ceiling for one window: for the whole project, or for each of its callers alone."""

    project = models.ForeignKey(Project, models.PROTECT, db_index=False)
    window = models.CharField(max_length=8, choices=[(each.value, each.title()) for each in Window])
    per_caller = models.BooleanField()
    max_calls = models.BigIntegerField(null=True)
    max_tokens = models.BigIntegerField(null=True)
    max_cost_micros = models.BigIntegerField(null=True)

    class Meta:
        db_table = "prompts_budget"
        constraints = [
            models.UniqueConstraint(fields=["project", "window", "per_caller"], name="one_budget")
        ]


class Tally(models.Model):
    """The sum of the settled runs of one window, so that admission need not add them up."""

    WHOLE_PROJECT = 0

    project = models.ForeignKey(
        Project, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+"
    )
    # An identity's id, or WHOLE_PROJECT.
    caller_id = models.BigIntegerField()
    starts_at_ms = models.BigIntegerField()
    ends_at_ms = models.BigIntegerField()
    calls = models.BigIntegerField()
    tokens = models.BigIntegerField()
    cost_micros = models.BigIntegerField()

    class Meta:
        db_table = "prompts_tally"
        constraints = [
            models.UniqueConstraint(
                fields=["project", "caller_id", "starts_at_ms", "ends_at_ms"], name="one_tally"
            )
        ]
