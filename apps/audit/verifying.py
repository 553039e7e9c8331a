"""Tampering the first audit row that was changed, forged or removed."""

import uuid
from collections.abc import Iterator, Sequence
from operator import itemgetter
from types import SimpleNamespace
from typing import Any, Literal, cast

import msgspec
from django.db.models import Count, Exists, Max, OuterRef, QuerySet, Subquery, TextField
from django.db.models.functions import Cast

from apps.audit.models import Checkpoint, SealedRow, SecurityAudit
from apps.audit.recording import SIGNED_COLUMNS, mac_of
from apps.audit.sealing import ROWS_PER_CHECKPOINT, KeptCheckpoint, digest_of, is_authentic
from qinglong.core.batches import batches_by_key
from qinglong.core.keyrings import Keyring, KeyringFile
from qinglong.core.refusals import invalid


class Tampering(msgspec.Struct, frozen=True, rename="camel"):
    kind: Literal["changed", "forged", "removed", "chain_broken"]
    # For a broken chain, the first row that it no longer vouches for.
    row_id: int
    message: str


class Verdict(msgspec.Struct, rename="camel"):
    """The counts are of what was found sound."""

    rows: int = 0
    sealed_rows: int = 0
    checkpoints: int = 0
    finding: Tampering | None = None


def verify_trail(kept: Sequence[KeptCheckpoint] = ()) -> Verdict:
    """It needs no snapshot: whatever is written or sealed meanwhile raises no alarm."""
    keyring, verdict = KeyringFile.AUDIT.read(), Verdict()
    if any(each.installation_id != keyring.installation_id for each in kept):
        raise invalid("That checkpoint is of another installation.")
    findings = [
        _check_chain(keyring, verdict),
        _check_macs(keyring, verdict),
        _find_copy(),
        _find_orphan(),
        *map(_compare_kept, kept),
    ]
    verdict.finding = min(filter(None, findings), key=lambda found: found.row_id, default=None)
    return verdict


def has_valid_mac(row: SecurityAudit, keyring: Keyring) -> bool:
    return str(row.mac_key_id) in keyring.keys and row.mac == mac_of(row, keyring)


def _check_macs(keyring: Keyring, verdict: Verdict) -> Tampering | None:
    # The event id is read as text, since SQLite lets an intruder store anything there.
    columns = [name for name in SIGNED_COLUMNS if name != "event_id"]
    rows = SecurityAudit.objects.values(
        "id", "mac_key_id", "mac", *columns, event=Cast("event_id", TextField())
    )
    for values in _in_order(rows, "id"):
        row = SimpleNamespace(event_id=_as_uuid(values["event"]), **values)
        if has_valid_mac(cast(SecurityAudit, row), keyring):
            verdict.rows += 1
        elif str(row.mac_key_id) not in keyring.keys:
            return Tampering("forged", row.id, f"Row {row.id} names a key that this root lacks.")
        elif SealedRow.objects.filter(row_id=row.id).exists():
            return Tampering("changed", row.id, f"Row {row.id} does not match its MAC.")
        else:
            message = f"Row {row.id} does not match its MAC: it was forged, or changed unsealed."
            return Tampering("forged", row.id, message)
    return None


def _check_chain(keyring: Keyring, verdict: Verdict) -> Tampering | None:
    previous_digest, next_row_id = None, 1
    for values in _in_order(Checkpoint.objects.values(), "number"):
        checkpoint, expected = Checkpoint(**values), verdict.checkpoints + 1
        if checkpoint.number > expected:
            return _broken(next_row_id, f"Checkpoint {expected} was removed")
        if not is_authentic(checkpoint, keyring) or checkpoint.previous_digest != previous_digest:
            return _broken(next_row_id, f"Checkpoint {checkpoint.number} was changed or forged")
        if finding := _check_rows_of(checkpoint, next_row_id):
            return finding
        previous_digest, next_row_id = checkpoint.digest, checkpoint.last_row_id + 1
        verdict.checkpoints, verdict.sealed_rows = expected, checkpoint.total_rows
    return None


def _check_rows_of(checkpoint: Checkpoint, first_row_id: int) -> Tampering | None:
    stored_mac = Subquery(SecurityAudit.objects.filter(id=OuterRef("row_id")).values("mac"))
    sealed = SealedRow.objects.filter(checkpoint_number=checkpoint.number).order_by("row_id")
    entries = list(sealed.values_list("row_id", "mac_prefix", stored_mac))
    name = f"checkpoint {checkpoint.number}"
    if digest_of(checkpoint, [entry[:2] for entry in entries]) != checkpoint.digest:
        return _broken(first_row_id, f"Rows were taken out of {name}, or put into it")
    for row_id, mac_prefix, mac in entries:
        if mac is None:
            return Tampering("removed", row_id, f"Row {row_id} was removed after {name} sealed it.")
        if mac[: SealedRow.MAC_LENGTH] != mac_prefix:
            return Tampering("changed", row_id, f"Row {row_id} is not the one that {name} sealed.")
    return None


def _find_copy() -> Tampering | None:
    """A copy of a true row has a valid MAC."""
    twins = SecurityAudit.objects.values("mac").annotate(rows=Count("id"), last=Max("id"))
    row_id = twins.filter(rows__gt=1).order_by("last").values_list("last", flat=True).first()
    if row_id is None:
        return None
    return Tampering("forged", row_id, f"Row {row_id} carries the MAC of another row.")


def _find_orphan() -> Tampering | None:
    checkpoint = Checkpoint.objects.filter(number=OuterRef("checkpoint_number"))
    orphan = SealedRow.objects.filter(~Exists(checkpoint)).order_by("row_id").first()
    if orphan is None:
        return None
    return _broken(orphan.row_id, f"Checkpoint {orphan.checkpoint_number} was removed")


def _compare_kept(kept: KeptCheckpoint) -> Tampering | None:
    stored = Checkpoint.objects.filter(number__lte=kept.number).order_by("number").last()
    if stored and stored.number == kept.number:
        if KeptCheckpoint.of(stored) == kept:
            return None
        message = (
            f"Checkpoint {kept.number} is not the one that was kept: "
            f"the trail was rewritten at or before row {kept.last_row_id}."
        )
        return Tampering("chain_broken", kept.last_row_id, message)
    row_id = stored.last_row_id + 1 if stored else 1
    message = (
        f"The kept checkpoint {kept.number}, which reached row {kept.last_row_id}, is gone: "
        f"the trail was cut at or after row {row_id}."
    )
    return Tampering("removed", row_id, message)


def _broken(row_id: int, what_happened: str) -> Tampering:
    message = f"{what_happened}, so nothing vouches for the rows from {row_id} on."
    return Tampering("chain_broken", row_id, message)


def _in_order(rows: QuerySet[Any, Any], key: str) -> Iterator[dict[str, Any]]:
    for batch in batches_by_key(rows, key, ROWS_PER_CHECKPOINT, itemgetter(key)):
        yield from batch


def _as_uuid(text: str | None) -> uuid.UUID | None:
    try:
        return uuid.UUID(str(text))
    except ValueError:
        return None
