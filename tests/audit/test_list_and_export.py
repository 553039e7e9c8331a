import csv
import io
import itertools
import json
from datetime import UTC, datetime

import pytest

from apps.audit import searching
from tests.support.history import RARE_SUBJECT, write_history


def listed(site, *flags):
    return site.ok("audit", "list", "--limit", 10_000, *flags)["events"]


def exported(site, *flags):
    finished = site.run("audit", "export", *flags)
    assert finished.status == 0, finished
    return [json.loads(line) for line in finished.stdout.splitlines()]


def ids(events):
    return [event["rowId"] for event in events]


def iso(at_ms):
    return datetime.fromtimestamp(at_ms / 1000, UTC).isoformat(timespec="milliseconds")


@pytest.fixture
def busy_site(site, service):
    site.ok("access", "add-project", "billing")
    site.publish(project="billing")
    site.add_member("invoicer", "operator", project="billing")
    site.add_member("nightly-job", "operator")
    write_history(900)
    return site


def test_list_and_export_agree_with_sql_under_any_two_filters(busy_site, service, monkeypatch):
    monkeypatch.setattr(searching, "SCAN_ROWS", 400)
    rows = "FROM audit_securityaudit WHERE id IN (300, 700) ORDER BY id"
    (early, request_id), (late, _) = busy_site.sql(f"SELECT occurred_at_ms, request_id {rows}")
    filters = {
        ("--since", iso(early)): f"occurred_at_ms >= {early}",
        ("--until", iso(late)): f"occurred_at_ms < {late}",
        ("--operation", "prompt.execute"): "operation_id = 'prompt.execute'",
        ("--outcome", "refused"): "outcome <> 'allowed'",
        ("--outcome", "allowed"): "outcome = 'allowed'",
        ("--subject", RARE_SUBJECT): f"subject_id = '{RARE_SUBJECT}'",
        ("--target", "notes"): "target = 'notes'",
        ("--credential-id", service.token_id): f"credential_id = '{service.token_id}'",
        ("--request-id", request_id): f"request_id = '{request_id}'",
    }

    for first, second in itertools.combinations_with_replacement(filters, 2):
        if first != second and first[0] == second[0]:
            continue
        for ask, order in ((listed, "DESC"), (exported, "ASC")):
            stored = busy_site.sql(
                f"SELECT id FROM audit_securityaudit WHERE {filters[first]} AND {filters[second]} "
                f"AND operation_id NOT LIKE 'audit.%' "
                f"ORDER BY occurred_at_ms {order}, id {order}"
            )
            events = ask(busy_site, "--all-projects", *first, *second)
            found = ids(event for event in events if not event["operationId"].startswith("audit."))
            assert found == [row_id for (row_id,) in stored], (ask, first, second)


def test_readers_that_total_at_once_count_each_run_once(busy_site):
    racing = [busy_site.spawn(*words) for words in [("runs", "summary"), ("audit", "seal")] * 2]

    assert [process.finish().status for process in racing] == [0] * 4
    [(totalled, until_ms)] = busy_site.sql(
        "SELECT sum(runs), max(ends_at_ms) FROM prompts_daytotal"
    )
    assert totalled == busy_site.count(f"prompts_run WHERE admitted_at_ms < {until_ms}") > 500


def test_a_refused_token_is_found_by_its_holder(site):
    li = site.add_member("li", "operator")
    site.ok("access", "revoke-token", li.token_id)
    assert site.execute(*li.flags).reason == "authentication_required"

    [event] = listed(site, "--subject", "li ")

    assert (event["subject"], event["tokenHolder"]) == (None, "li")
    assert "token of li" in site.run("audit", "list", "--subject=li").stdout
    [row] = csv.DictReader(
        io.StringIO(site.run("audit", "export", "--format=csv", "--subject=li").stdout)
    )
    assert (row["reasons"], row["token_holder"]) == ("credential_revoked", "li")


def test_a_prompt_is_found_without_its_package_or_with_a_stray_space(site):
    site.publish(name="other")
    site.execute()
    site.ok("prompt", "execute", "other/digest", "-p", "text=Hi")

    def targets(name):
        return [event["target"] for event in listed(site, "--target", name)]

    assert targets("digest ") == ["other/digest", "notes/digest"]
    assert targets("notes/digest ") == ["notes/digest"]


def test_all_projects_means_those_that_the_credential_may_review(busy_site, service):
    auditor = busy_site.add_member("reviewer", "auditor", project="billing")
    busy_site.ok("access", "grant", "reviewer", "auditor")

    def projects(*flags):
        return {event["projectId"] for event in exported(busy_site, *flags)}

    assert projects("--all-projects", *auditor.flags) == {"billing"}
    assert projects() == {"default", None}
    assert projects("--project-only") == {"default"}
    assert projects("--all-projects") == {"default", "billing", None}
    on_record = listed(busy_site, "--all-projects", "--operation", "audit.export")
    assert [event["projectId"] for event in on_record[:3]] == ["default", "billing", None]
    assert busy_site.refused("audit", "list", "--all-projects", *service.flags) == "forbidden"
    busy_site.ok("access", "revoke-token", auditor.token_id, "--project", "billing")
    refused = busy_site.run("audit", "export", "--all-projects", *auditor.flags, "--json")
    assert (refused.stdout, refused.reason) == ("", "authentication_required")


def test_the_formats_hold_the_same_rows_and_the_export_names_its_filter(busy_site):
    wanted = ["--outcome", "denied"]
    events = exported(busy_site, *wanted)

    table = csv.DictReader(
        io.StringIO(busy_site.run("audit", "export", "--format=csv", *wanted).stdout)
    )

    assert [(int(row["row_id"]), row["mac"]) for row in table] == [
        (event["rowId"], event["mac"]) for event in events
    ]
    assert busy_site.ok("audit", "export", *wanted) == {"events": events}
    assert busy_site.ok("audit", "export", "--subject", "nobody") == {"events": []}
    assert listed(busy_site)[0]["detail"] == "format=json subject_id=nobody"


@pytest.mark.sqlite
def test_a_date_is_a_whole_utc_day_and_a_long_list_says_how_to_go_on(busy_site):
    events = listed(busy_site, "--subject", "service")
    day = iso(events[100]["occurredAtMs"])[:10]
    of_that_day = [event for event in events if iso(event["occurredAtMs"]).startswith(day)]

    assert listed(busy_site, "--subject=service", "--since", day, "--until", day) == of_that_day
    assert listed(busy_site, "--subject=service", "--since", "30m") == []
    first_page = busy_site.run("audit", "list", "--subject=service", "--limit=5")
    assert listed(busy_site, "--subject=service", *first_page.stderr.split()[-2:]) == events[5:]


@pytest.mark.sqlite
@pytest.mark.parametrize(
    "flags", [["--since=03/04/2026"], ["--until=2026-02-30"], ["--since=1d", "--until=2d"]]
)
def test_a_time_that_cannot_be_read_is_refused(bare_site, flags):
    assert bare_site.refused("audit", "list", *flags) == "invalid_request"
