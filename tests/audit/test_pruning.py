"""`ql3 prune`: old history goes, and the promises stay."""

import gzip
import json
import sqlite3
import threading
from contextlib import contextmanager

import msgspec
import psycopg
import pytest
from django.db import IntegrityError, connection, transaction

from apps.audit import sealing
from apps.audit.models import PruneMarker, SecurityAudit
from apps.audit.recording import SIGNED_COLUMNS
from apps.installation.pruning import deleting, pruning
from apps.prompts.models import Run
from qinglong.core.clock import DAY_MS, now_ms
from qinglong.core.keyrings import KeyringFile
from tests.support.history import backdate_trail, write_history
from tests.support.provider import ANSWER
from tests.support.site import json_prompt, write_package
from tests.support.waiting import wait_until

ROWS = "audit_securityaudit"
REFUSED_BY_A_TRIGGER = (sqlite3.IntegrityError, psycopg.IntegrityError)


def prune(site, age, *flags):
    return site.ok("prune", "--older-than", age, *(flags or ["--discard"]))


def prune_all(site):
    site.ok("audit", "seal")
    return prune(site, "0s")


def finding(site, *flags):
    found = site.run("audit", "verify", *flags, "--json").json["finding"]
    return found and found["kind"]


def records(path, kind):
    lines = gzip.decompress(path.read_bytes()).splitlines()
    return [each[kind] for each in map(json.loads, lines) if kind in each]


def reports(site):
    summaries = [site.ok("runs", "summary", "--by", by) for by in ("day", "caller", "generation")]
    return summaries, site.ok("budget", "show")


@pytest.fixture
def old_site(site, service, monkeypatch):
    """29 days of sealed history, in several checkpoints."""
    monkeypatch.setattr(sealing, "ROWS_PER_CHECKPOINT", 70)
    monkeypatch.setattr(deleting, "ROWS_PER_TRANSACTION", 50)
    backdate_trail(site)
    write_history(400)
    site.kept, site.archive = site.folder / "seal.json", site.folder / "old.jsonl.gz"
    site.kept.write_text(site.run("audit", "seal").stdout)
    return site


def test_archives_hold_all_that_goes_and_the_reports_do_not_change(old_site):
    site, later = old_site, old_site.folder / "later.jsonl.gz"
    before, runs = reports(site), site.count("prompts_run")
    rows = {row_id for (row_id,) in site.sql(f"SELECT id FROM {ROWS}")}

    first, second = (
        prune(site, "20d", "--archive", site.archive),
        prune(site, "9d", "--archive", later),
    )

    assert site.count(f"{ROWS} WHERE occurred_at_ms < {now_ms() - 9.001 * DAY_MS}") == 0
    archived = [run for each in (site.archive, later) for run in records(each, "run")]
    assert len(archived) == first["runs"] + second["runs"] == runs - site.count("prompts_run") > 150
    assert {(run["caller"], len(run["receipts"])) for run in archived} == {("service", 2)}
    assert site.count("prompts_receipt") == 2 * site.count("prompts_run") > 100
    gone = rows - {row_id for (row_id,) in site.sql(f"SELECT id FROM {ROWS}")}
    assert [
        row["id"] for each in (site.archive, later) for row in records(each, "auditRow")
    ] == sorted(gone)
    assert reports(site) == before
    verdict = site.ok(
        "audit", "verify", "--checkpoint", site.kept, "--archive", site.archive, later
    )
    assert [each["runs"] for each in verdict["archives"]] == [first["runs"], second["runs"]]
    assert prune(site, "20d", "--archive", site.folder / "none")["archive"] is None
    assert site.refused("prune", "--older-than", "1d", "--archive", later) == "invalid_request"


def test_an_id_that_spent_never_runs_again_and_one_that_did_not_may(site, provider):
    site.execute(request_id="paid")
    provider.sends({"error": {"message": "Slow down."}}, 429)
    site.execute(request_id="unspent")
    paid = Run.objects.get(request_id="paid")

    assert prune_all(site)["runs"] == 2

    again = site.execute(request_id="paid")
    assert (again.reason, again.json["spent"]) == ("request_conflict", "maybe")
    assert "pruned" in site.run("prompt", "status", "notes/digest", "paid").stderr
    site.execute(request_id="unspent")
    assert len(provider.calls) == 3
    # As a replica of an older version would, which knows nothing of pruning.
    with pytest.raises(IntegrityError):
        paid.save(force_insert=True)


@pytest.mark.postgresql
def test_an_insert_that_waited_for_the_deletion_is_refused(site, monkeypatch):
    site.execute()
    run, outcome = Run.objects.get(), []

    def insert():
        try:
            run.id = Run.first_id_at(now_ms())
            run.save(force_insert=True)
        except IntegrityError as error:
            outcome.append(str(error))
        connection.close()

    @contextmanager
    def with_an_insert_before_the_commit():
        with transaction.atomic():
            yield
            if not Run.objects.exists():
                monkeypatch.undo()
                inserting.start()
                wait_until(lambda: site.count("pg_locks WHERE NOT granted"))

    inserting = threading.Thread(target=insert)
    monkeypatch.setattr(deleting, "deleting_transaction", with_an_insert_before_the_commit)
    prune_all(site)
    inserting.join()

    assert ("append-only" in outcome[0], site.count("prompts_run")) == (True, 0)


@pytest.mark.postgresql
def test_the_planner_learns_of_the_pruned_ids_at_once(old_site):
    old_site.sql("ANALYZE")

    prune(old_site, "9d")

    assert old_site.count("pg_class WHERE relname = 'prompts_prunedrequest' AND reltuples > 0")


@pytest.mark.sqlite
def test_a_marker_is_synced_though_deletions_are_not(old_site, monkeypatch):
    prune(old_site, "20d")
    save, levels = PruneMarker.save, []

    def watched_save(marker, **options):
        levels.extend(connection.connection.execute("PRAGMA synchronous").fetchone())
        save(marker, **options)

    monkeypatch.setattr(PruneMarker, "save", watched_save)
    prune(old_site, "9d")

    assert levels == [2]  # FULL


@pytest.mark.parametrize("window", ["hour", "month"])
def test_a_budget_that_is_set_later_counts_pruned_runs_once(site, provider, window):
    site.execute(request_id="pruned")
    prune_all(site)
    site.execute(request_id="stored")

    site.ok("budget", "set", "--window", window, "--calls", 3, "--per-caller")

    assert site.execute(request_id="third").status == 0
    assert site.execute(request_id="fourth").reason == "budget_exhausted"


def test_a_run_stays_while_its_answer_is_kept_or_its_estimate_forgiven(site, provider):
    site.execute("--keep", "1h", request_id="kept")
    provider.holds()
    site.execute("--timeout", "200ms", request_id="estimated")
    site.ok("budget", "forgive", "--since", "1h")
    before = reports(site)

    assert prune_all(site)["runs"] == 0

    assert site.execute("--keep", "1h", request_id="kept").json["result"]["text"] == ANSWER
    assert reports(site) == before
    site.sql("UPDATE prompts_keptanswer SET expires_at_ms = 1")
    assert prune_all(site)["runs"] == 1
    assert reports(site) == before


def test_only_sealed_history_goes_and_only_for_an_installation_owner(site):
    member = site.add_member("member", "owner")
    site.execute()

    assert site.refused("prune", "--older-than=0s", "--discard", *member.flags) == "forbidden"
    unsealed = site.run("prune", "--older-than=0s", "--discard")
    assert site.count("prompts_run") == 1
    site.follow(unsealed.stderr)
    assert prune(site, "0s")["runs"] == 1
    assert site.audit("audit.prune") == [("allowed", "installation_owner")] * 2


def test_a_prune_says_that_a_running_run_stopped_it(site, provider):
    provider.holds()
    running = site.spawn(*site.execute_words())
    provider.wait_for_calls()
    site.ok("audit", "seal")

    assert "still running" in site.run("prune", "--older-than=0s", "--discard").stderr

    provider.release()
    running.finish()
    site.ok("audit", "seal")
    pruned = site.run("prune", "--older-than=0s", "--discard")
    assert ("still running" in pruned.stderr, site.count("prompts_run")) == (False, 0)


def test_a_prune_that_is_stopped_is_finished_by_the_same_command(old_site, monkeypatch):
    site, delete = old_site, deleting._delete_runs_between
    before, runs = reports(site), site.count("prompts_run")

    def delete_and_die(*batch):
        delete(*batch)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(deleting, "_delete_runs_between", delete_and_die)
        with pytest.raises(KeyboardInterrupt):
            prune(site, "9d", "--archive", site.archive)
    assert (finding(site), reports(site)) == (None, before)

    assert prune(site, "9d", "--archive", site.archive)["runs"] > 0
    assert len(records(site.archive, "run")) == runs - site.count("prompts_run")
    assert (finding(site, "--archive", site.archive), reports(site)) == (None, before)


@pytest.mark.sqlite
def test_a_run_that_a_wrong_clock_dated_before_the_marker_is_not_lost(old_site, monkeypatch):
    prune(old_site, "9d")
    with monkeypatch.context() as patch:
        patch.setattr("apps.prompts.execution.admission.now_ms", lambda: 1)
        old_site.execute(request_id="misdated")

    prune(old_site, "9d", "--archive", old_site.archive)

    assert old_site.count("prompts_run WHERE request_id = 'misdated'") == 1


def test_nothing_goes_if_the_archive_cannot_be_written(old_site):
    runs, nowhere = old_site.count("prompts_run"), old_site.folder / "missing/old.jsonl"

    assert old_site.refused("prune", "--older-than=9d", "--archive", nowhere) == "unavailable"
    assert (old_site.count("prompts_run"), old_site.count("audit_prunemarker")) == (runs, 0)


def test_any_other_deletion_is_still_refused_or_found(old_site):
    site = old_site
    prune(site, "9d")
    for table in (
        ROWS,
        "audit_sealedrow",
        "audit_prunemarker",
        "prompts_run",
        "prompts_receipt",
        "prompts_prunedrequest",
    ):
        with pytest.raises(REFUSED_BY_A_TRIGGER, match="append-only"):
            site.sql(f"DELETE FROM {table}")

    site.sql(
        "INSERT INTO audit_prunemarker SELECT 2, pruned_at_ms, through_row_id + 1, "
        "through_checkpoint + 1, before_ms, before_run_id, NULL, 1, mac FROM audit_prunemarker"
    )
    site.sql(f"DELETE FROM {ROWS} WHERE id = (SELECT min(id) FROM {ROWS})")

    assert finding(site) == "forged"
    assert site.refused("prune", "--older-than=1d", "--discard") == "policy_rejected"
    site.drop_triggers("audit_prunemarker")
    site.sql("DELETE FROM audit_prunemarker WHERE number = 2")
    assert finding(site) == "removed"


@pytest.mark.sqlite
@pytest.mark.parametrize("edit", [f"UPDATE {ROWS} SET target = 'x'", f"DELETE FROM {ROWS}"])
def test_pruning_does_not_hide_tampering(old_site, edit):
    site, words = old_site, ["prune", "--older-than=9d", "--archive", old_site.archive]
    site.drop_triggers(ROWS)
    site.sql(f"{edit} WHERE id = 100")

    assert site.refused(*words) == "policy_rejected"
    assert (list(site.folder.glob("*old*")), site.count("audit_prunemarker")) == ([], 0)

    site.ok(*words, "--even-if-tampered")
    assert site.count(f"{ROWS} WHERE detail LIKE '%tampered_row=100'") == 1
    assert finding(site, "--archive", site.archive) in {"changed", "removed"}


@pytest.mark.sqlite
def test_an_archive_may_be_unpacked_but_not_changed_or_cut(old_site):
    site = old_site
    prune(site, "9d", "--archive", site.archive)
    packed = site.archive.read_bytes()
    plain = gzip.decompress(packed)
    expected = {
        b"\xef\xbb\xbf" + plain.replace(b"\n", b"\r\n\r\n"): None,
        plain.replace(b'"caller":"service"', b'"caller":"other"', 1): "changed",
        b"".join(plain.splitlines(keepends=True)[:-1]): "changed",
        packed[:-30]: "changed",
    }

    for content, kind in expected.items():
        site.archive.write_bytes(content)
        assert finding(site, "--archive", site.archive) == kind
    assert site.refused("audit", "verify", "--archive", site.kept) == "invalid_request"


@pytest.mark.sqlite
def test_an_archive_that_appears_meanwhile_is_not_overwritten(old_site, monkeypatch):
    covers_more, runs = pruning._covers_more, old_site.count("prompts_run")

    def beside_another_prune(*markers):
        old_site.archive.write_text("The other's.")
        return covers_more(*markers)

    monkeypatch.setattr(pruning, "_covers_more", beside_another_prune)

    assert old_site.refused("prune", "--older-than=9d", "--archive", old_site.archive)
    assert (old_site.archive.read_text(), old_site.count("prompts_run")) == ("The other's.", runs)


def test_a_pruned_run_still_guards_against_a_breaking_change(site):
    site.execute()
    prune_all(site)
    folder = write_package(site.folder / "renamed", json_prompt("{{body}}", "body"))

    assert site.refused("package", "publish", folder) == "policy_rejected"


def write_without_facts(**columns):
    """As version 0.2.0 signs a row."""
    row = SecurityAudit(request_id="old", project_id="default", occurred_at_ms=now_ms(), **columns)
    keyring = KeyringFile.AUDIT.read()
    message = msgspec.json.encode(["audit@v1", *(getattr(row, each) for each in SIGNED_COLUMNS)])
    row.mac_key_id, row.mac = keyring.active, keyring.mac(message, keyring.active)
    row.save()


def test_a_budgets_refusals_are_counted_after_their_rows_have_gone(site):
    site.ok("budget", "set", "--window", "month", "--calls", 1)
    site.ok("budget", "set", "--window", "month", "--calls", 9, "--per-caller")
    for request_id in "abc":
        site.execute(request_id=request_id)
    refusal = {"outcome": "denied", "reasons": "budget_exhausted", "detail": "budget=month"}
    write_without_facts(operation_id="prompt.execute", **refusal)
    before, archive = site.ok("budget", "show"), site.folder / "old.jsonl.gz"
    assert [each["refusals"] for each in before["budgets"]] == [3, 0]

    site.ok("audit", "seal")
    prune(site, "0s", "--archive", archive)

    assert site.count(f"{ROWS} WHERE outcome = 'denied'") == 0
    assert site.ok("budget", "show") == before
    assert finding(site, "--archive", archive) is None


@pytest.mark.sqlite
@pytest.mark.parametrize("edit", ["budget = NULL", "budget = 'day'", "about_request_id = 'x'"])
def test_a_rows_facts_are_under_its_mac(site, edit):
    site.ok("budget", "set", "--window", "month", "--calls", 0)
    site.execute()
    assert site.ok("audit", "list", "--outcome", "denied")["events"][0]["budget"] == "month"
    assert finding(site) is None

    site.drop_triggers(ROWS)
    site.sql(f"UPDATE {ROWS} SET {edit} WHERE outcome = 'denied'")

    assert finding(site) == "forged"
