"""A provider's key, as stored."""

from django.db import models

from apps.access.models import Project


class ProviderBinding(models.Model):
    """Lets one project call one provider, at one origin. Revoking it erases the key."""

    project = models.ForeignKey(Project, models.PROTECT, db_index=False)
    provider = models.CharField(max_length=128)
    origin = models.CharField(max_length=300)
    key_id = models.IntegerField(null=True)
    ciphertext = models.BinaryField(null=True)
    updated_at_ms = models.BigIntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "provider"], name="one_key_per_provider")
        ]

    @property
    def revoked(self) -> bool:
        return self.ciphertext is None
