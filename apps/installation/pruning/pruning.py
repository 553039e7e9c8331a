"""Pruning: choose how far, check and archive that, commit a signed marker, and only then delete."""

import os
from enum import Enum, auto
from pathlib import Path

import msgspec
from django.db.models import Max, Q

from apps.access.callers import Caller
from apps.access.guard import Action
from apps.access.roles import Permission
from apps.audit.archives import marker_of
from apps.audit.markers import last_marker
from apps.audit.models import PruneMarker, SealedRow, SecurityAudit
from apps.audit.sealing import first_unsealed_id
from apps.audit.tree import grow_tree
from apps.audit.verifying import Tampering, check_markers
from apps.budgets.limits import window_around
from apps.budgets.operations import Window
from apps.installation.pruning.archiving import check_and_archive
from apps.installation.pruning.deleting import Deleted, delete_covered, delete_past_tallies
from apps.prompts.execution.settlement import record_lost_runs
from apps.prompts.models import Run, RunStatus
from apps.prompts.spending.totals import Span, finalize_totals, last_admission_ms, nth_admission_ms
from qinglong.core.clock import format_time, now_ms
from qinglong.core.database import truncate_write_ahead_log
from qinglong.core.keyrings import KeyringFile
from qinglong.core.refusals import Reason, Refusal, invalid


class Holdup(Enum):
    """Why history that is old enough stays."""

    UNSEALED_ROW = auto()
    OPEN_RUN = auto()


class Pruned(msgspec.Struct, frozen=True):
    deleted: Deleted
    # What is older than this is gone. It is 0 if nothing ever was pruned.
    before_ms: int
    wrote_archive: bool
    holdup: Holdup | None = None


class _Findings:
    """Keeps the first sign of tampering, and refuses the prune unless told to go on."""

    def __init__(self, previous: PruneMarker, *, go_on: bool) -> None:
        self._previous = previous
        self._go_on = go_on
        self.first: Tampering | None = None

    def note(self, finding: Tampering) -> None:
        _require_still_last(self._previous)  # Another prune may have deleted the row.
        self.first = self.first or finding
        if not self._go_on:
            raise Refusal(
                Reason.POLICY_REJECTED,
                f"The trail is NOT intact, and pruning would hide that. {finding.message}",
                hint="Once you have looked into it, add --even-if-tampered.",
            )


def prune(
    *, caller: Caller, older_than_ms: int, archive: Path | None, even_if_tampered: bool
) -> Pruned:
    """With no archive, the history is discarded."""
    cutoff_ms = max(0, now_ms() - older_than_ms)
    action = Action(caller, "audit.prune", None, Permission.INSTALLATION_MANAGE)
    action.detail = f"before={format_time(cutoff_ms)}"
    # `changing` waits for the admissions under way, so no older run can appear later.
    with action.changing():
        previous = last_marker(KeyringFile.AUDIT.read())
    with action.auditing_refusals():
        findings = _Findings(previous, go_on=even_if_tampered)
        if finding := check_markers(previous):
            findings.note(finding)
        delete_past_tallies()
        left_over = delete_covered(previous)
        if archive and os.path.lexists(archive):
            _require_resumed(archive, previous, left_over)
            return Pruned(left_over, previous.before_ms, wrote_archive=False)
        marker, until_ms, holdup = _next_marker(previous, cutoff_ms)
        if not _covers_more(marker, previous):
            return Pruned(left_over, previous.before_ms, False, holdup)
        grow_tree()  # Version 0.2.0 seals rows without hashing them.
        check_and_archive(previous, marker, archive, findings.note)
        finalize_totals(until_ms, cuts_ms=_window_starts_ms())
    with action.changing():
        _require_still_last(previous)
        marker.save(force_insert=True)
        action.detail = _detail(marker, findings.first)
    deleted = delete_covered(marker)
    truncate_write_ahead_log(patient=False)
    both = Deleted(*map(sum, zip(left_over, deleted, strict=True)))
    return Pruned(both, marker.before_ms, archive is not None, holdup)


def _next_marker(previous: PruneMarker, cutoff_ms: int) -> tuple[PruneMarker, int, Holdup | None]:
    """It stops at the first row that is too young, not sealed, or that of an open run.

    Also return the time that it stops at, and what stopped it before the cutoff.
    """
    record_lost_runs(limit=None)
    running = Run.objects.filter(status=RunStatus.RUNNING)
    open_runs = dict(running.values_list("audit_event_id", "admitted_at_ms"))
    rows = SecurityAudit.objects.order_by("id")
    unsealed_id = first_unsealed_id()
    # This prune's own row is young, so there is one. A row that is dated in the future does not
    # stop it: a wrong clock wrote that, and it goes once an old row follows it.
    is_young = Q(occurred_at_ms__range=(cutoff_ms, now_ms()))
    stop = rows.filter(is_young | Q(id=unsealed_id) | Q(event_id__in=open_runs))[0]
    last_old = rows.filter(id__lt=stop.id, occurred_at_ms__lt=cutoff_ms).last()
    sealed = SealedRow.objects.filter(row_id__lte=last_old.id if last_old else 0).aggregate(
        last_id=Max("row_id", default=0), number=Max("checkpoint_number", default=0)
    )
    until_ms = min(cutoff_ms, stop.occurred_at_ms, *open_runs.values())
    before_ms = max(previous.before_ms, until_ms)
    marker = PruneMarker(
        number=PruneMarker.objects.aggregate(last=Max("number", default=0))["last"] + 1,
        pruned_at_ms=now_ms(),
        through_row_id=max(previous.through_row_id, sealed["last_id"]),
        through_checkpoint=max(previous.through_checkpoint, sealed["number"]),
        before_ms=before_ms,
        before_run_id=Run.first_id_at(before_ms),
    )
    if stop.id == unsealed_id and stop.occurred_at_ms < cutoff_ms:
        return marker, until_ms, Holdup.UNSEALED_ROW
    return marker, until_ms, Holdup.OPEN_RUN if until_ms < cutoff_ms else None


def _window_starts_ms() -> list[int]:
    """No total may reach across one. If the clock is ahead, the last run's windows are current."""
    times_ms = [now_ms(), last_admission_ms(Span(0, now_ms())) or 0]
    return [window_around(window, at_ms)[0] for window in Window for at_ms in times_ms if at_ms]


def _covers_more(marker: PruneMarker, previous: PruneMarker) -> bool:
    has_runs = nth_admission_ms(Span(previous.before_ms, marker.before_ms)) is not None
    return has_runs or marker.through_row_id > previous.through_row_id


def _require_resumed(archive: Path, previous: PruneMarker, left_over: Deleted) -> None:
    """The archive may exist only if this command has just finished the prune that wrote it."""
    written = marker_of(archive) if any(left_over) and archive.is_file() else None
    if written is None or written.mac != previous.mac:
        raise invalid(
            f"{archive.name} exists already, and an archive is never overwritten.",
            hint="Name a new file, such as one with the date.",
        )


def _require_still_last(previous: PruneMarker) -> None:
    if last_marker(KeyringFile.AUDIT.read()).number != previous.number:
        raise Refusal(Reason.IN_PROGRESS, "Another prune is running.", hint="Let it finish.")


def _detail(marker: PruneMarker, finding: Tampering | None) -> str:
    facts = {
        "marker": marker.number,
        "before": format_time(marker.before_ms),
        "through_row": marker.through_row_id,
        "archive": marker.archive_digest or "none",
        "tampered_row": finding and finding.row_id,
    }
    return " ".join(f"{name}={value}" for name, value in facts.items() if value is not None)
