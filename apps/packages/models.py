"""Publications, which never change, and the heads that point to the current ones."""

from django.db import models

from apps.access.models import Identity, Project
from qinglong.core.triggers import AppendOnly


class State(models.TextChoices):
    ACTIVE = "active"
    WITHDRAWN = "withdrawn"
    ABSENT = "absent"


class Publication(AppendOnly):
    project = models.ForeignKey(Project, models.PROTECT, db_index=False)
    package_name = models.CharField(max_length=63)
    generation = models.IntegerField()
    state = models.CharField(max_length=16, choices=State)
    version = models.CharField(max_length=128, null=True)
    digest = models.CharField(max_length=64)
    previous_digest = models.CharField(max_length=64, null=True)
    # Of prompts and partials alone, so that a new name or version does not lift a quarantine.
    content_digest = models.CharField(max_length=64)
    published_by = models.ForeignKey(Identity, models.PROTECT, related_name="+", db_index=False)
    published_at_ms = models.BigIntegerField()
    # Canonical JSON text: jsonb would rewrite it. Last, so that SQLite reads the rest without it.
    document = models.TextField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "package_name", "generation"], name="generation_once"
            )
        ]


class Head(models.Model):
    project = models.ForeignKey(Project, models.PROTECT, db_index=False)
    package_name = models.CharField(max_length=63)
    publication = models.ForeignKey(Publication, models.PROTECT, related_name="+", db_index=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "package_name"], name="one_head_per_package")
        ]


class Quarantine(AppendOnly):
    """Content that can never be active in the project again."""

    project = models.ForeignKey(Project, models.PROTECT, db_index=False)
    content_digest = models.CharField(max_length=64)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "content_digest"], name="quarantined_once")
        ]
