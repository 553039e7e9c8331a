"""The kinds of key, and which numbered keys the database still depends on."""

from enum import StrEnum
from typing import Any

from django.db.models import QuerySet

from apps.access.credentials import live_credentials
from apps.access.models import Enrolment
from apps.audit.models import Checkpoint, PruneMarker, SecurityAudit
from apps.installation.keys.columns import columns_under
from apps.prompts.models import Run
from qinglong.core.keyrings import KeyringFile


class Kind(StrEnum):
    SECRETS = "secrets"
    OUTPUTS = "outputs"
    AUDIT = "audit"
    PEPPER = "pepper"

    @property
    def files(self) -> list[KeyringFile]:
        return {
            Kind.SECRETS: [KeyringFile.SECRETS],
            Kind.OUTPUTS: [KeyringFile.OUTPUTS],
            # Both vouch for records that never change, so they are rotated together.
            Kind.AUDIT: [KeyringFile.AUDIT, KeyringFile.DIGESTS],
            Kind.PEPPER: [KeyringFile.PEPPERS],
        }[self]


def numbers_in_use(file: KeyringFile) -> set[int]:
    match file:
        case KeyringFile.PEPPERS:
            return _distinct(live_credentials(), "pepper_id")
        case KeyringFile.AUDIT:
            signed = (SecurityAudit, Checkpoint, PruneMarker)
            return set().union(*(_distinct(each.objects.all(), "mac_key_id") for each in signed))
        case KeyringFile.DIGESTS:
            runs, enrolments = Run.objects.all(), Enrolment.objects.all()
            return _distinct(runs, "digest_key_id") | _distinct(enrolments, "digest_key_id")
        case KeyringFile.SECRETS | KeyringFile.OUTPUTS:
            return set().union(*(_distinct(each.rows(), "key_id") for each in columns_under(file)))


def _distinct(rows: QuerySet[Any], field: str) -> set[int]:
    return set(rows.values_list(field, flat=True).distinct()) - {None}
