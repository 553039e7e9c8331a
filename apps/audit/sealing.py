"""Chaining audit rows into checkpoints. Requests take no part in it, and wait for no lock."""

import hashlib
from collections.abc import Sequence

import msgspec
from django.db import IntegrityError, transaction
from django.db.models import Exists, Max, OuterRef, QuerySet

from apps.audit.bundles import SEAL_SCHEMA
from apps.audit.models import Checkpoint, SealedRow, SecurityAudit
from qinglong.core.clock import DAY_MS, now_ms
from qinglong.core.concurrency import yield_to_other_requests
from qinglong.core.database import durable_transaction
from qinglong.core.documents import Document
from qinglong.core.keyrings import Keyring, KeyringFile

# Bounds the memory of sealing and verifying, and how long SQLite's other writers wait.
ROWS_PER_CHECKPOINT = 2000

# A row's id, and the start of its MAC.
Entry = tuple[int, str]


class KeptCheckpoint(Document, tag_field="schema", tag=SEAL_SCHEMA):
    """What is printed for keeping elsewhere. It vouches for the whole chain up to itself."""

    installation_id: str
    number: int
    sealed_at_ms: int
    total_rows: int
    last_row_id: int
    digest: str
    # The tree of the same rows, as a signed note. Seals up to version 0.2.0 have none.
    checkpoint: str | None = None

    @classmethod
    def of(cls, checkpoint: Checkpoint, note: str | None = None) -> "KeptCheckpoint":
        return cls(
            installation_id=KeyringFile.AUDIT.read().installation_id,
            number=checkpoint.number,
            sealed_at_ms=checkpoint.sealed_at_ms,
            total_rows=checkpoint.total_rows,
            last_row_id=checkpoint.last_row_id,
            digest=checkpoint.digest,
            checkpoint=note,
        )


def last_seal() -> Checkpoint | None:
    return Checkpoint.objects.order_by("number").last()


def seal_rows() -> Checkpoint | None:
    """Seal every row committed so far, and return the chain's last link."""
    newest_id = SecurityAudit.objects.aggregate(newest=Max("id", default=0))["newest"]
    after_id = _sealed_without_gaps_through()
    while True:
        # Read before the rows, so that another seal in between makes our number collide.
        previous = last_seal()
        entries = _unsealed(after_id, newest_id)
        if not entries:
            return last_seal()
        with durable_transaction():
            try:
                with transaction.atomic():
                    _append(previous, entries)
                after_id = entries[-1][0]
            except IntegrityError:
                if last_seal() == previous:
                    raise
        yield_to_other_requests()


def first_unsealed_id() -> int | None:
    unsealed = _unsealed_rows(_sealed_without_gaps_through())
    return unsealed.values_list("id", flat=True).first()


def digest_of(checkpoint: Checkpoint, entries: Sequence[Entry]) -> str:
    return hashlib.sha256(msgspec.json.encode([_facts(checkpoint), entries])).hexdigest()


def is_authentic(checkpoint: Checkpoint, keyring: Keyring) -> bool:
    known = str(checkpoint.mac_key_id) in keyring.keys
    return known and checkpoint.mac == _mac_of(checkpoint, keyring)


def _sealed_without_gaps_through() -> int:
    """No transaction lasts a day, so a seal a day later has filled an earlier one's gaps."""
    if (latest := last_seal()) is None:
        return 0
    settled = Checkpoint.objects.filter(sealed_at_ms__lt=latest.sealed_at_ms - DAY_MS)
    return settled.order_by("number").values_list("last_row_id", flat=True).last() or 0


def _unsealed_rows(after_id: int) -> QuerySet[SecurityAudit]:
    sealed = SealedRow.objects.filter(row_id=OuterRef("id"), row_id__gt=after_id)
    return SecurityAudit.objects.filter(~Exists(sealed), id__gt=after_id).order_by("id")


def _unsealed(after_id: int, newest_id: int) -> list[Entry]:
    rows = _unsealed_rows(after_id).filter(id__lte=newest_id)
    batch = rows.values_list("id", "mac")[:ROWS_PER_CHECKPOINT]
    return [(row_id, mac[: SealedRow.MAC_LENGTH]) for row_id, mac in batch]


def _append(previous: Checkpoint | None, entries: list[Entry]) -> None:
    keyring = KeyringFile.AUDIT.read()
    start = previous or Checkpoint(number=0, total_rows=0, last_row_id=0)
    checkpoint = Checkpoint(
        number=start.number + 1,
        sealed_at_ms=now_ms(),
        total_rows=start.total_rows + len(entries),
        last_row_id=max(start.last_row_id, entries[-1][0]),
        previous_digest=previous.digest if previous else None,
        mac_key_id=keyring.active,
    )
    checkpoint.digest = digest_of(checkpoint, entries)
    checkpoint.mac = _mac_of(checkpoint, keyring)
    checkpoint.save(force_insert=True)
    SealedRow.objects.bulk_create(
        SealedRow(row_id, checkpoint.number, mac_prefix) for row_id, mac_prefix in entries
    )


def _mac_of(checkpoint: Checkpoint, keyring: Keyring) -> str:
    message = msgspec.json.encode([_facts(checkpoint), checkpoint.digest])
    return keyring.mac(message, checkpoint.mac_key_id)


def _facts(checkpoint: Checkpoint) -> list[object]:
    return [
        "checkpoint@v1",
        checkpoint.number,
        checkpoint.sealed_at_ms,
        checkpoint.total_rows,
        checkpoint.last_row_id,
        checkpoint.previous_digest,
    ]
