"""Writing a bundle, a seal at a time. Callers check the permission."""

import hashlib
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from apps.audit.bundles import (
    ROW_CLOSING,
    ROW_OPENING,
    BundleFinding,
    BundleHeader,
    Stretch,
    canonical,
    end_text,
    leaf_of,
)
from apps.audit.markers import last_marker
from apps.audit.models import Checkpoint, PruneMarker, TreeGrowth
from apps.audit.searching import NO_PROJECT
from apps.audit.tree import (
    NO_ROW,
    check_growth,
    growths_through,
    leaves_of,
    sign,
    signed_checkpoint,
    signers_of,
    stretch_of,
)
from apps.audit.verifying import MAX_ID, check_batch, read_batch
from qinglong.core.clock import format_time
from qinglong.core.concurrency import in_turns
from qinglong.core.keyrings import KeyringFile

# How many stretches that show nothing go out as one piece.
_STRETCHES_PER_PIECE = 200
_COVERS_ALL = PruneMarker(through_row_id=MAX_ID, through_checkpoint=MAX_ID)


class BundleScope(msgspec.Struct, frozen=True):
    # None for every row of the installation.
    projects: Collection[str] | None
    since_ms: int | None
    # The first moment that is left out.
    until_ms: int | None

    def overlaps(self, earliest_ms: int, latest_ms: int) -> bool:
        is_too_early = self.since_ms is not None and latest_ms < self.since_ms
        return not is_too_early and (self.until_ms is None or earliest_ms < self.until_ms)

    def holds(self, row: dict[str, Any]) -> bool:
        if self.projects is not None and (row["project_id"] or NO_PROJECT) not in self.projects:
            return False
        at_ms = row["occurred_at_ms"]
        return not isinstance(at_ms, int) or self.overlaps(at_ms, at_ms)


def write_bundle(last: TreeGrowth, scope: BundleScope) -> Iterator[str]:
    """No cursor or transaction stays open between the pieces."""
    signers = signers_of(KeyringFile.AUDIT.read())
    projects, since_ms, until_ms = msgspec.structs.astuple(scope)
    header = BundleHeader(
        checkpoint=signed_checkpoint(last, signers),
        projects=None if projects is None else sorted(set(projects) - {NO_PROJECT}),
        since=None if since_ms is None else format_time(since_ms),
        until=None if until_ms is None else format_time(until_ms),
    )
    digest, lines = hashlib.sha256(canonical(header)), [_line(header)]
    first_row_id = 1
    for growth in in_turns(growths_through(last)):
        stretch, rows = _read_stretch(growth, scope, first_row_id)
        if stretch.hashes:
            stretch.checkpoint = signed_checkpoint(growth, signers)
        digest.update(canonical(stretch))
        lines.append(_line({"stretch": stretch}))
        lines += (ROW_OPENING + leaf_of(row) + ROW_CLOSING for row in rows)
        first_row_id = growth.last_row_id + 1
        if len(lines) >= _STRETCHES_PER_PIECE:
            yield b"".join(lines).decode()
            lines = []
    yield b"".join([*lines, _line({"end": sign(end_text(digest.digest()), signers)})]).decode()


def _read_stretch(
    growth: TreeGrowth, scope: BundleScope, first_row_id: int
) -> tuple[Stretch, list[dict[str, Any]]]:
    """The stretch, and the rows that it shows, as they are now."""
    summary = stretch_of(growth, [], set())
    if growth.latest_ms and not scope.overlaps(growth.earliest_ms, growth.latest_ms):
        return summary, []
    seal, leaves = Checkpoint.objects.filter(number=growth.number).first(), leaves_of(growth)
    batch = read_batch(seal) if seal else None
    # After the rows, since a prune commits its marker before it deletes.
    marker = last_marker(KeyringFile.AUDIT.read())
    if marker.covers(growth.last_row_id, growth.number):
        return summary, []
    rows = {row["id"]: row for row in batch.rows} if batch else {}
    # A row that is gone may have been anybody's, so it is listed, and the reader misses it.
    listed = [
        row_id
        for row_id, _ in leaves
        if row_id != NO_ROW
        and not marker.covers(row_id, growth.number)
        and (row_id not in rows or scope.holds(rows[row_id]))
    ]
    stretch = stretch_of(growth, leaves, set(listed))
    # Only the installation can check MACs. Otherwise its signature would vouch for a forged row.
    found = batch and check_batch(batch, marker, _COVERS_ALL)
    if found := found or check_growth(growth, leaves, marker, first_row_id):
        stretch.finding = BundleFinding(**msgspec.structs.asdict(found))
    return stretch, [rows[row_id] for row_id in listed if row_id in rows]


def _line(record: object) -> bytes:
    return msgspec.json.encode(record) + b"\n"
