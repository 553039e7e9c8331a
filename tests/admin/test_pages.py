import csv
import html
import io
import json
import re

import httpx
import pytest

from qinglong.core.clock import DAY_MS, now_ms
from tests.support.admin import Visitor, row_ids
from tests.support.history import write_history
from tests.support.provider import ANSWER
from tests.support.server import EXECUTIONS, Server
from tests.support.site import KEY, TEMPLATE_MARKER, json_prompt

FORMULA = '=HYPERLINK("#A1","x")'
MARKUP = "\"'><script>alert(1)</script>/../"


def words(response):
    assert response.status_code == 200, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def exports(visitor, **query):
    formats = ("csv", "jsonl")
    return [visitor.submit("audit/export/", {"format": each}, **query) for each in formats]


def test_an_admin_reaches_nothing_of_another_project(site, signed_in):
    there = ["--project", "foreign"]
    site.ok("access", "add-project", "foreign")
    site.ok("provider", "set-key", "acme", "--key-stdin", *there, stdin=KEY)
    site.ok("provider", "default", "acme", *there)
    site.publish(name="foreign-package", project="foreign")
    site.publish(json_prompt("foreign words"), name="foreign-package", project="foreign")
    stranger = site.add_member("foreign-job", "operator", project="foreign")
    site.ok("access", "issue-token", "foreign-job", "--expires", "1d", *there)
    run = ["foreign-package/digest", "--request-id", "foreign-request", *stranger.flags, *there]
    site.ok("prompt", "execute", *run)
    site.refused("package", "withdraw", "foreign-package", *stranger.flags, *there)
    write_history(200)
    admin = signed_in("admin")
    # A role that could publish there, but not review.
    site.ok("access", "grant", "the-admin", "publisher", *there)
    hidden_rows = site.sql(
        "SELECT id FROM audit_securityaudit WHERE coalesce(project_id, '') <> 'default' "
        "AND operation_id NOT LIKE 'prompt.%' OR request_id = 'foreign-request'"
    )

    for response in [*admin.crawl().values(), *exports(admin), *exports(admin, project="")]:
        assert response.status_code == 200, response.url
        assert not re.search(f"foreign|{stranger.token_id}", response.text), response.url
    assert "Executions 0 " in words(admin.page())
    for query in ({"request_id": "foreign-request"}, {"subject": "foreign-job"}):
        assert row_ids(admin.page("audit/", **query)) == []
    assert {admin.page(f"audit/{row_id}/").status_code for (row_id,) in hidden_rows} == {404}

    package = {"name": "foreign-package", "generation": 2, "old": 1, "new": 2}
    actions = {
        "tokens/revoke/": {"id": stranger.token_id},
        "members/revoke/": {"name": "foreign-job"},
        "packages/withdraw/": package,
    }
    pages = {
        **actions,
        "members/change/": {"name": "foreign-job"},
        "execution/": {"request_id": "foreign-request"},
        **dict.fromkeys(["packages/history/", "packages/templates/", "packages/diff/"], package),
    }
    for path, query in pages.items():
        assert admin.page(path, project="default", **query).status_code in {400, 404}, path
    lists = ["", "audit/", "members/", "members/history/", "tokens/", "packages/", "providers/"]
    for path, query in (pages | {path: {} for path in [*lists, "budgets/"]}).items():
        for project in ("foreign", "no-such-project"):
            assert admin.page(path, project=project, **query).status_code == 403, path
    for path, query in actions.items():
        assert admin.submit(path, project="foreign", **query).status_code == 403
        assert admin.submit(path, project="default", **query).status_code in {400, 404, 409}
    promotion = admin.submit("members/change/", {"role": "admin"}, project="foreign", name="x")
    assert {each.status_code for each in [promotion, *exports(admin, project="foreign")]} == {403}
    assert "never had a role" in words(admin.page("members/history/", name="foreign-job"))
    assert stranger.token_id not in admin.page("tokens/", id=stranger.token_id).text
    site.ok("prompt", "execute", *run[:2], "still-works", *run[3:])


def test_only_an_installation_owner_sees_rows_with_no_project(site, signed_in):
    owner, project_owner = signed_in("owner", "owner"), signed_in("owner")

    assert len(row_ids(owner.page("audit/", operation="admin.sign_in"))) == 2
    assert row_ids(project_owner.page("audit/", operation="admin.sign_in")) == []


def test_no_page_shows_what_was_said_or_a_secret(site, service, api, signed_in):
    api.execute(text="Marker-of-a-value", keep="1h")
    site.publish(json_prompt("Second version"))
    admin = signed_in("owner", "owner")
    digests = site.sql(
        "SELECT digest FROM access_credential UNION SELECT request_digest FROM prompts_run "
        "UNION SELECT password FROM access_identity WHERE name = 'owner'"
    )
    secrets = [
        "Marker-of-a-value",
        ANSWER,
        KEY,
        service.token[-43:],
        *(each for (each,) in digests),
    ]

    pages = {response.url: response for response in [*admin.crawl().values(), *exports(admin)]}

    assert len({re.sub(r"\d+", "", url.path) for url in pages}) == 18
    for url, response in pages.items():
        assert response.status_code == 200, url
        assert not [secret for secret in secrets if secret in response.text], url
    with_template = {url.path for url, page in pages.items() if TEMPLATE_MARKER in page.text}
    assert with_template == {"/admin/packages/templates/", "/admin/packages/diff/"}
    assert len(site.audit("package.read")) == 2
    assert service.token not in admin.page("audit/", credential_id=service.token).text


def test_an_auditor_has_no_template_and_no_action(site, service, api, signed_in):
    site.publish(json_prompt("Second version"))
    auditor = signed_in("auditor")
    guarded = {
        "tokens/revoke/": {"id": service.token_id},
        "members/revoke/": {"name": "service"},
        "members/change/": {"name": "service"},
        "packages/withdraw/": {"name": "notes", "generation": 2},
        "packages/templates/": {"name": "notes", "generation": 1},
        "packages/diff/": {"name": "notes", "old": 1, "new": 2},
    }

    pages = auditor.crawl()

    assert {response.status_code for response in pages.values()} == {200}
    assert not [url for url in pages for path in guarded if path in url]
    for path, query in guarded.items():
        assert auditor.page(path, **query).status_code == 403
        assert auditor.submit(path, {"role": "viewer"}, **query).status_code in {403, 405}
    assert site.audit("credential.revoke") == [("denied", "permission_missing")]
    assert api.post(EXECUTIONS, json={"parameters": {}}).is_success


def test_roles_change_by_the_services_rules_and_only_from_our_form(site, service, api, signed_in):
    admin = signed_in("admin")

    assert admin.post("/admin/members/revoke/?name=service").status_code == 403
    assert admin.submit("members/change/", {"role": "owner"}, name="service").status_code == 403
    assert admin.submit("members/change/", {"role": "king"}, name="service").status_code == 400
    assert admin.submit("members/revoke/", name="owner").status_code == 403
    assert api.execute("a").status_code == 200

    admin.submit("members/change/", {"role": "viewer"}, name="service")
    assert api.execute("b").status_code == 403
    admin.submit("members/revoke/", name="service")
    history = words(admin.page("members/history/", name="service"))
    assert re.search("3 revoked .* the-admin 2 viewer .* the-admin 1 operator .* owner", history)


def test_a_package_is_withdrawn_only_at_the_generation_that_was_confirmed(site, api, signed_in):
    admin = signed_in("admin")
    assert "generation=1" in admin.page("packages/withdraw/", name="notes").text
    site.publish(json_prompt("Mended {{text}}", "text"))

    assert admin.submit("packages/withdraw/", name="notes", generation=1).status_code == 409
    assert admin.submit("packages/withdraw/", name="notes", generation=2).status_code == 302
    assert api.execute().json()["reason"] == "package_withdrawn"


def test_names_stay_text_in_every_page_and_export(site, signed_in):
    for name in (FORMULA, MARKUP, f"a;{FORMULA}", "right\u202eleft"):
        member = site.add_member(name, "operator")
        site.ok("access", "issue-token", name, "--expires", "1d")
        assert site.execute(*member.flags, request_id=member.token_id).status == 0
        site.refused("access", "revoke", name, *member.flags)
    site.publish(json_prompt(MARKUP))
    admin = signed_in("admin", f"{MARKUP}2")

    pages = [*admin.crawl().values(), admin.page("audit/", subject=MARKUP, since=MARKUP)]
    pages += [admin.page(path, name=MARKUP) for path in ("members/change/", "members/revoke/")]
    pages += [admin.page("members/revoke/", name=f"{MARKUP}3")]
    pages += [admin.get(admin.submit("members/revoke/", name=MARKUP).headers["location"])]

    for response in pages:
        assert response.status_code < 500
        assert "<script>alert" not in response.text, response.url
        assert "\u202e" not in re.sub("<[^>]*>", "", response.text), response.url
    assert MARKUP in words(admin.page("members/"))
    assert len(row_ids(admin.page("audit/", subject=MARKUP))) == 2
    as_csv, as_jsonl = exports(admin)
    for delimiter in ",;":
        lines = csv.reader(io.StringIO(as_csv.text), delimiter=delimiter)
        assert not [cell for line in lines for cell in line if cell.startswith(tuple("=+-@"))]
    assert f"'{FORMULA}" in {row["subject_id"] for row in csv.DictReader(io.StringIO(as_csv.text))}
    assert FORMULA in {json.loads(line)["target"] for line in as_jsonl.text.splitlines()}


def test_the_overview_says_what_is_wrong(site, api, provider, signed_in):
    write_history(1500)
    provider.sends({}, 400)
    reason = api.execute("rejected").json()["reason"]
    expiring = site.ok("access", "issue-token", "service", "--expires", "3d")["id"]
    auditor = signed_in("auditor")
    first_shown_ms = (now_ms() // DAY_MS - 29) * DAY_MS
    runs = f"prompts_run WHERE admitted_at_ms >= {first_shown_ms}"
    [(executions, tokens)] = site.sql(
        f"SELECT count(*), sum(input_tokens + output_tokens) FROM {runs}"
    )
    failures = site.count(f"{runs} AND status = 'failed'")
    rows = f"audit_securityaudit WHERE occurred_at_ms >= {first_shown_ms}"
    denials = site.count(f"{rows} AND outcome <> 'allowed'")

    for _ in ("adding up", "added up"):
        shown = words(auditor.page())
        totals = re.findall(r"(?:Executions|Failures|Denials|Model tokens) ([\d,]+)", shown)
        assert totals == [f"{count:,}" for count in (executions, failures, denials, tokens)]
    assert site.count("prompts_daytotal")
    assert re.search(f"Latest failures [^/]*notes/digest {reason} .* provider_rate_limited", shown)
    assert (expiring in shown, "never been sealed" in shown) == (True, True)

    site.ok("audit", "seal")
    site.ok("audit", "verify")
    assert "Verified intact" in words(auditor.page())
    site.drop_triggers("audit_securityaudit")
    site.sql("UPDATE audit_securityaudit SET subject_id = 'other' WHERE id = 1")
    assert "does not match its MAC" in words(auditor.page("audit/1/"))
    site.run("audit", "verify")
    assert "The trail is not intact. Tell an installation owner." in words(auditor.page())


def test_older_pages_list_each_matching_row_once(site, service, signed_in):
    write_history(400)
    auditor = signed_in("auditor")
    listed, response = [], auditor.page("audit/", subject="service", operation="prompt.execute")

    while older := re.search(r'rel="next" href="(.*?)"', response.text):
        listed += row_ids(response)
        response = auditor.get(html.unescape(older[1]))

    matching = "subject_id = 'service' AND operation_id = 'prompt.execute'"
    stored = site.sql(f"SELECT id FROM audit_securityaudit WHERE {matching} ORDER BY id DESC")
    assert listed + row_ids(response) == [row_id for (row_id,) in stored]


def test_a_bad_query_is_refused_and_never_crashes(signed_in):
    admin = signed_in("admin")
    asked = {
        "audit/": ["project", "since", "until", "outcome", "before", "subject", "request_id"],
        "execution/": ["request_id"],
        "members/": ["page"],
        "members/history/": ["name"],
        "members/change/": ["name"],
        "tokens/": ["id"],
        "tokens/revoke/": ["id"],
        "packages/history/": ["name"],
        "packages/diff/": ["old"],
        "packages/withdraw/": ["name"],
        "budgets/": ["window"],
    }

    for path, names in asked.items():
        for query in ({name: junk} for name in names for junk in ("a\0b", "9" * 300)):
            assert admin.page(path, **query).status_code == 400, (path, query)
    assert admin.page(f"audit/{10**30}/").status_code == 404
    assert admin.page("packages/templates/", name="notes", generation=10**8).status_code == 404
    assert admin.page("audit/", since="0001-01-01", until="9999-12-31").status_code == 200


def test_the_diff_and_the_budget_page_agree_with_their_commands(site, api, signed_in):
    api.execute()
    site.ok("budget", "set", "--window", "month", "--calls", 10)
    site.publish(json_prompt("Second <b>version</b>"))
    admin = signed_in("admin")

    diff = re.search(
        r"<pre.*?>(.*)</pre>", admin.page("packages/diff/", name="notes", old=1, new=2).text, re.S
    )[1]
    budgets = words(admin.page("budgets/"))

    printed = site.run("package", "diff", "notes", 1, 2).stdout
    assert html.unescape(re.sub("<[^>]*>", "", diff)).strip() == printed.strip()
    assert site.audit("package.diff") == [("allowed", "role_grant")] * 2
    for fact in ("Calls per month 1 of 10", "notes/digest 1 15", "service 1 15"):
        assert fact in budgets


def test_a_waiting_export_holds_no_connection_and_ends_with_the_role(site, service):
    write_history(40_000)  # Far more than the sockets between the two can buffer.
    site.ok("access", "grant", "reviewer", "auditor")
    with Server(site, QL3_DATABASE_POOL=1) as server, Visitor(server) as reviewer:
        reviewer.enrol(site, "reviewer")
        form = {"csrfmiddlewaretoken": reviewer.cookies["ql3_csrf"], "format": "jsonl"}
        with reviewer.stream("POST", "/admin/audit/export/", data=form) as export:
            lines = export.iter_lines()
            next(lines)

            assert site.audit("audit.export") == [("allowed", "role_grant")]
            assert {reviewer.get("/readyz").status_code for _ in range(20)} == {200}
            site.ok("access", "revoke", "reviewer")
            with pytest.raises(httpx.RemoteProtocolError, match="incomplete chunked read"):
                list(lines)
    assert site.audit("audit.export")[1:] == [("denied", "subject_unbound")]
