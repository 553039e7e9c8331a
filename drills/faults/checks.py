"""The verdict, from what the provider and the callers saw, and from plain SQL."""

import gzip
import json
from collections import Counter, defaultdict
from datetime import UTC, datetime
from statistics import fmean

from drills.faults.provider import RESEND_SUFFIX, WEIGHTS
from drills.faults.records import Records
from drills.faults.release_checks import check_releases
from drills.faults.sayings import MARKERS
from tests.support.provider import EMBEDDING_USAGE, USAGE
from tests.support.site import KEY, TEMPLATE_MARKER

NOTHING_AFTER_REVOCATION = "Nothing was admitted or replayed after a revocation"


def check_all(report, stage, callers, breakages, releases):
    records = Records(stage.site, stage.archives)
    runs = records.runs
    check_it_was_rough(report, stage, callers, breakages, runs)
    check_at_most_once(report, stage, callers, runs)
    check_resends(report, stage, callers, runs)
    check_scores(report, stage, callers, records)
    check_releases(report, stage, releases, records)
    check_pruning(report, stage, callers, records)
    check_revocations(report, callers, breakages, runs)
    check_budgets(report, stage, runs)
    check_audit(report, stage, breakages, records)
    check_markers(report, stage, callers)


def check_it_was_rough(report, stage, callers, breakages, runs):
    outcomes = Counter(reply.outcome for reply in callers.replies)
    report.note(f"Breakages: {_listed(breakages.done)}")
    report.note(f"The provider: {_listed(stage.provider.moves())}")
    report.note(f"{len(callers.replies)} sends: {_listed(outcomes)}")
    felt = ["executed", "existing", "authentication_required", "unavailable", "connection lost"]
    felt += ["command killed", "outcome_unknown"]
    missing = [each for each in felt if not outcomes[each]]
    missing += [
        each.__name__
        for each in breakages.faults + breakages.changes
        if not breakages.done[each.__name__]
    ]
    missing += WEIGHTS.keys() - {move for _, move in stage.provider.record}
    if not stage.provider.embedding_ids & {
        run.request_id for run in runs if run.status == "succeeded"
    }:
        missing.append("an embedding")
    refused_when_full = sum(
        reply.outcome == "unavailable" and start < reply.ended_at < end
        for reply in callers.replies
        for start, end in breakages.full_spans
    )
    report.note(f"A full disk refused {refused_when_full} of those")
    if not refused_when_full:
        missing.append("a full disk")
    steps = (step for run in runs for step in json.loads(run.earlier_steps_json or "[]"))
    fell_back = Counter(step["reason"] for step in steps)
    report.note(f"Steps that a fallback followed: {_listed(fell_back)}")
    missing += {"provider_overloaded", "provider_rejected"} - fell_back.keys()
    report.none("Every kind of fault happened, and callers felt it", missing)
    logs = [server.log for server in stage.servers] + stage.command_errors + callers.error_texts
    crashes = [reply.send for reply in callers.replies if reply.outcome == "crashed"]
    crashes += [
        line
        for log in logs
        for line in log.splitlines()
        if '"exception":' in line or "Traceback" in line
    ]
    report.none("No request or command crashed", crashes)


def check_at_most_once(report, stage, callers, runs):
    work = stage.provider.work_by_id()
    twice = [each for each, count in work.items() if count > 1]
    report.none("No id was worked on twice", twice, f"{len(work)} were worked on")
    charged = {run.request_id for run in runs if run.spent != "no"}
    report.none("Every id that was worked on is recorded as spent", work.keys() - charged)
    run_ids = defaultdict(set)
    for reply in callers.replies:
        if reply.run_id:
            run_ids[reply.send.request_id].add(reply.run_id)
    split = [each for each, seen in run_ids.items() if len(seen) > 1]
    report.none("Every answer and replay of an id named one run", split)
    unsettled = [run for run in runs if run.status == "running" or run.receipts != 2]
    report.none("Every run ended, with both its receipts", unsettled, f"{len(runs)} runs")


def check_resends(report, stage, callers, runs):
    """Each has an id of its own, so the checks of every id hold it to one call's work."""
    free = stage.provider.ids_that_failed_for_free
    uncharged = {run.request_id for run in runs if run.spent == "maybe" and not run.charged_tokens}
    allowed = {each + RESEND_SUFFIX for each in free & uncharged}
    admitted = {run.request_id for run in runs if run.request_id.endswith(RESEND_SUFFIX)}
    forbidden = {each.send.request_id for each in callers.replies if each.send.resend_of} - allowed
    report.none(
        "A resend ran only after an error that cost no tokens",
        admitted - allowed if admitted and forbidden else ["one kind was never tried"],
        f"{len(admitted)} ran, and {len(forbidden)} were refused",
    )


def check_scores(report, stage, callers, records):
    """A score whose reply was lost may have committed, so the audit trail says which is last."""
    rows = records.allowed("run.score")
    audited = [(row.about_request_id, float(row.detail.partition("=")[2])) for row in rows]
    unaudited = Counter(callers.scores) - Counter(audited)
    report.none("Every acknowledged score has its audit row", unaudited, f"{len(rows)} rows")
    last = dict(audited)
    kept = {each for each in last.items() if each[0] not in records.pruned_ids}
    stored = stage.site.sql(
        "SELECT request_id, total FROM quality_score JOIN prompts_run run ON run.id = run_id"
    )
    replaced = {each for each, value in audited if value != last[each]} - records.pruned_ids
    report.none(
        "Each run has the last score that it was given",
        kept ^ set(stored) if replaced else ["none was replaced"],
        f"{len(kept)} runs, of which {len(replaced)} had another before",
    )
    [group] = stage.insist("runs", "summary", "--by", "project")["groups"]
    shown, pruned = group["scores"]["helpful"], len(last) - len(kept)
    is_right = shown["count"] == len(last) and abs(shown["mean"] - fmean(last.values())) < 1e-6
    report.check(
        "`runs summary` counts each run's last score, pruned or not",
        is_right and pruned > 0,
        f"{shown['count']} of {len(last)} runs, {pruned} of them pruned",
    )


def check_pruning(report, stage, callers, records):
    pruned = records.pruned_ids
    replies = [callers.last_replies[each] for each in pruned if each in callers.last_replies]
    unrefused = [reply for reply in replies if reply.outcome != "request_conflict"]
    report.none(
        "Every pruned id was refused when it came again",
        unrefused if replies else ["nothing was pruned"],
        f"{len(replies)} ids; {records.pruned_runs} runs in {len(stage.archives)} archives",
    )


def check_revocations(report, callers, breakages, runs):
    def revoked_throughout(start, end):
        return any(since < start and end < until for since, until in breakages.revoked_spans)

    tried = [
        reply
        for reply in callers.replies
        if reply.send.caller == "revocable" and revoked_throughout(reply.started_at, reply.ended_at)
    ]
    let_in = [reply.send.request_id for reply in tried if reply.run_id]
    let_in += [
        run.request_id
        for run in runs
        if run.caller == "revocable"
        and revoked_throughout(run.admitted_at_ms / 1000, (run.admitted_at_ms + 1) / 1000)
    ]
    offenders = let_in if tried else ["nobody tried"]
    report.none(NOTHING_AFTER_REVOCATION, offenders, f"{len(tried)} tries")


def check_budgets(report, stage, runs):
    charged = [run for run in runs if run.spent != "no"]

    def use(some_runs):
        costs = [(1, run.charged_tokens, run.cost_micros) for run in some_runs]
        return [sum(column) for column in zip((0, 0, 0), *costs, strict=True)]

    by_user = defaultdict(list, all=charged)
    for run in charged:
        by_user[run.user_hash or "none"].append(run)
    tallies = stage.site.sql(
        "SELECT caller_id, user_hash, starts_at_ms, ends_at_ms, calls, tokens, cost_micros "
        "FROM prompts_tally"
    )
    wrong = [
        (caller_id, user_hash, start)
        for caller_id, user_hash, start, end, *tallied in tallies
        if tallied
        != use(
            run
            for run in by_user[user_hash]
            if caller_id in (0, run.identity_id) and start <= run.admitted_at_ms < end
        )
    ]
    report.none("Each budget's tally is the sum of its runs", wrong, f"{len(tallies)} tallies")
    this_month = [run for run in charged if run.month == datetime.now(UTC).month]
    shown = stage.insist("budget", "show")["total"]
    report.check("`budget show` gives that sum", list(shown.values()) == use(this_month), shown)

    def reported(run):
        usage = EMBEDDING_USAGE if run.request_id in stage.provider.embedding_ids else USAGE
        cost = 3 * usage["prompt_tokens"] + 15 * usage.get("completion_tokens", 0)
        return usage["total_tokens"], cost

    mischarged = [
        run
        for run in runs
        if (run.status == "succeeded" and (run.charged_tokens, run.cost_micros) != reported(run))
        or (run.spent == "no" and (run.charged_tokens, run.cost_micros) != (0, 0))
    ]
    report.none("An answer cost what the provider reported, and a refusal nothing", mischarged)
    # A run that was killed, or timed out, never saw the provider's 5xx, and keeps its reservation.
    failed_for_free = stage.provider.ids_that_failed_for_free
    faults = [run for run in charged if run.request_id in failed_for_free]
    seen = [run for run in faults if run.status == "failed" and "HTTP 5" in run.message]
    billed = [run for run in seen if run.charged_tokens or run.cost_micros]
    report.none("A provider's 5xx cost nothing", billed, f"{len(seen)} of them")
    busiest = max(Counter((run.caller, run.month) for run in charged).values())
    report.check(
        "No caller passed its budget",
        busiest <= stage.calls_per_caller,
        f"the busiest made {busiest} of {stage.calls_per_caller} calls",
    )
    heaviest = max(Counter((run.user_hash, run.month) for run in charged).values())
    report.check(
        "No end user passed their budget",
        heaviest <= stage.calls_per_user,
        f"the heaviest made {heaviest} of {stage.calls_per_user} calls",
    )


def check_audit(report, stage, breakages, records):
    calls = stage.provider.calls_by_id()
    unaudited = calls - Counter(records.admitted_ids)
    report.none("Every call has its audit row", unaudited, f"{calls.total()} calls")
    kept = stage.folder / "checkpoint.json"
    kept.write_text(json.dumps(breakages.checkpoints[-1]))
    verified = stage.site.run("audit", "verify", "--checkpoint", kept, "--archive", *stage.archives)
    verdict = (verified.stdout or verified.stderr).split("\n")[0]
    report.check("`audit verify` passes, of the archives too", verified.status == 0, verdict)


def check_markers(report, stage, callers):
    folders = [stage.site.root, *([stage.cluster.data] if stage.cluster else [])]
    credentials = {member.file for member in stage.members.values()}
    paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    stored = {path: _content(path) for path in paths if path not in credentials}
    logs = {server.log_path.name: server.log.encode() for server in stage.servers}
    stored |= {path.name: gzip.decompress(path.read_bytes()) for path in stage.archives}
    logs["errors"] = "".join(stage.command_errors + callers.error_texts).encode()
    if stage.cluster:
        logs["PostgreSQL's log"] = stage.cluster.log.read_bytes()
    secrets = [*MARKERS, KEY, *stage.tokens]
    leaks = _holding(stored | logs, secrets) + _holding(logs, [TEMPLATE_MARKER])
    # The template is stored, so this shows that the search can find what is there.
    blind = [] if _holding(stored, [TEMPLATE_MARKER]) else ["the search finds nothing at all"]
    report.none("No marker is on disk, in a log or in an error", leaks + blind)


def _holding(contents, markers):
    return [
        f"{marker[:20]} in {name}"
        for name, content in contents.items()
        for marker in markers
        if marker.encode() in content
    ]


def _content(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""  # PostgreSQL is still running, and recycles its log.


def _listed(counts):
    return ", ".join(f"{name.replace('_', ' ')} {count}" for name, count in counts.most_common())
