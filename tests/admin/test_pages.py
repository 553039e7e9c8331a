import csv
import html
import io
import json
import re

import httpx
import pytest

from tests.support.admin import Visitor, row_ids, words
from tests.support.history import write_history
from tests.support.provider import ANSWER
from tests.support.server import Server
from tests.support.site import KEY, TEMPLATE_MARKER, json_prompt

FORMULA = '=HYPERLINK("#A1","x")'
MARKUP = "\"'><script>alert(1)</script>/../"
DEFAULT = {"project": "default"}
# Enough for a form to reach its service, but never the state that was shown.
UNSEEN = {"seen": "x", "nonce": "x"}


def exports(visitor, project="", **filters):
    formats = ("csv", "jsonl")
    return [
        visitor.submit("audit/export/", filters, project=project, format=each) for each in formats
    ]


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
    hidden_rows = site.sql(
        "SELECT id FROM audit_securityaudit WHERE coalesce(project_id, '') <> 'default' "
        "AND operation_id NOT LIKE 'prompt.%' OR request_id = 'foreign-request'"
    )

    for response in [*admin.crawl().values(), *exports(admin)]:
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
    lists += ["budgets/", "budgets/set/", "executions/", "members/add/", "try/"]
    for path, query in (pages | {path: {} for path in lists}).items():
        for project in ("foreign", "no-such-project"):
            assert admin.page(path, project=project, **query).status_code == 403, path
    for path, query in actions.items():
        assert admin.submit(path, UNSEEN, project="foreign", **query).status_code == 403
        assert admin.submit(path, UNSEEN, project="default", **query).status_code in {400, 404, 409}
    promotion = admin.submit(
        "members/change/", UNSEEN | {"role": "admin"}, project="foreign", name="x"
    )
    assert {each.status_code for each in [promotion, *exports(admin, project="foreign")]} == {403}
    assert "never had a role" in words(admin.page("members/history/", name="foreign-job"))
    assert "No token matches" in words(admin.page("tokens/", q=stranger.token_id))
    site.ok("prompt", "execute", *run[:2], "still-works", *run[3:])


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

    assert len({re.sub(r"\d+", "", url.path) for url in pages}) > 30
    for url, response in pages.items():
        assert response.status_code == 200, url
        assert not [secret for secret in secrets if secret in response.text], url
    with_template = {url.path for url, page in pages.items() if TEMPLATE_MARKER in page.text}
    assert with_template == {f"/admin/packages/{page}/" for page in ("templates", "diff", "edit")}
    assert len(site.audit("package.read")) == len(
        [url for url in pages if url.path.endswith(("/templates/", "/edit/"))]
    )
    assert service.token not in admin.page("audit/", credential_id=service.token).text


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
    pages += [admin.get(admin.confirm("members/revoke/", name=MARKUP).headers["location"])]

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


def test_a_bad_query_is_refused_and_never_crashes(signed_in):
    admin = signed_in("admin")
    asked = {
        "audit/": ["project", "since", "until", "outcome", "before", "subject", "request_id"],
        "execution/": ["request_id"],
        "executions/": ["project", "until", "outcome", "before", "caller", "model", "generation"],
        "try/prompt/": ["target"],
        "members/": ["p", "q"],
        "members/history/": ["name"],
        "members/change/": ["name"],
        "tokens/": ["q", "state"],
        "tokens/revoke/": ["id"],
        "packages/history/": ["name"],
        "packages/diff/": ["old"],
        "packages/withdraw/": ["name"],
        "packages/label/": ["name"],
        "budgets/": ["window"],
    }

    for path, names in asked.items():
        for query in ({name: junk} for name in names for junk in ("a\0b", "9" * 300)):
            assert admin.page(path, **query).status_code == 400, (path, query)
    assert admin.page(f"audit/{10**30}/").status_code == 404
    assert admin.page("packages/templates/", name="notes", generation=10**8).status_code == 404
    for path in ("audit/", "executions/"):
        assert admin.page(path, since="0001-01-01", until="9999-12-31").status_code == 200


def test_the_installations_rows_are_for_its_owner_and_in_no_project(site, signed_in):
    owner, project_owner = signed_in("owner", "owner"), signed_in("owner")
    sign_ins = {"operation": "admin.sign_in"}

    assert words(owner.page("audit/", **sign_ins)).count(" installation ") == 2
    assert row_ids(owner.page("audit/", **sign_ins, project="default")) == []
    assert row_ids(project_owner.page("audit/", **sign_ins)) == []
    counts = [exports(owner, **where)[0].text.count("admin.sign_in") for where in ({}, DEFAULT)]
    assert counts == [2, 0]


def test_each_role_is_offered_the_pages_that_open_for_it(site, service, api, signed_in):
    api.execute()
    site.publish(json_prompt("Second version"))
    reading = {"", "packages/", "packages/history/", "packages/requests/"}
    reviewing = {"audit/", "audit/N/", "budgets/", "members/", "members/history/", "tokens/"}
    publishing = {"templates", "diff", "withdraw", "roll-back", "label", "canary"}
    # The editor links to signing in, for when the session ends.
    editing = {"packages/new/", "packages/edit/", "sign-in/"}
    expected = {
        "viewer": reading | {"executions/"},
        "operator": reading | {"executions/", "providers/", "try/", "try/prompt/"},
        "publisher": reading | editing | {f"packages/{each}/" for each in publishing},
        "auditor": reading | reviewing | {"executions/", "execution/", "providers/"},
    }
    query = {"name": "notes", "id": service.token_id, "generation": 1, "old": 1, "new": 2}
    guarded = ["packages/templates/", "packages/withdraw/", "tokens/revoke/", "tokens/", "try/"]

    for role, paths in expected.items():
        member = signed_in(role)
        pages = member.crawl().values()

        assert {response.status_code for response in pages} == {200}, role
        assert {re.sub(r"\d+", "N", page.url.path[len("/admin/") :]) for page in pages} == paths
        for path in set(guarded) - paths:
            assert "Go to the overview" in words(member.page(path, **query), 403), (role, path)
        assert member.submit("tokens/revoke/", UNSEEN, **query).status_code == 403
    assert site.audit("credential.revoke") == [("denied", "permission_missing")] * 4


def test_the_diff_spells_out_and_marks_what_the_command_prints(site, signed_in):
    line = "Keep <b>this</b> as it is. " * 30
    site.publish_dotprompt(f"{line}Be brief, and kind.\nPlain\n")
    site.publish_dotprompt(f"{line}Be long, and kind!\nPl\u200bain\U000e0041\n\\u200b")

    page = signed_in("admin").page("packages/diff/", name="notes", old=2, new=3)

    diff = re.search(r"<pre.*?>(.*)</pre>", page.text, re.S)[1]
    printed = site.run("package", "diff", "notes", 2, 3).stdout
    assert html.unescape(re.sub("<[^>]*>", "", diff)).strip() == printed.strip()
    assert r"+Pl\u200bain\U000e0041" in printed
    assert r"+\x5cu200b" in printed
    assert re.findall("<mark>([^<]*)</mark>", diff) == ["brief", ".", "Plain", "long", "!"]


def test_a_long_diff_shows_every_line_and_marks_the_first(site, signed_in):
    for word in ("old", "new"):
        site.publish_dotprompt("".join(f"{word} {number}\n" for number in range(2001)))

    page = signed_in("admin").page("packages/diff/", name="notes", old=2, new=3)

    assert page.text.count("<mark>new</mark>") == 2000
    assert '<span class="added">+new 2000\n</span>' in page.text


def test_providers_are_shown_as_their_command_shows_them(site, api, provider, signed_in):
    api.execute("to-acme")
    site.ok("access", "add-project", "other")
    site.add_provider(provider.url, name="removed")
    site.add_provider(provider.url, "--project", "other", name="keyless")
    site.ok("provider", "remove", "removed")
    site.ok("provider", "update", "acme", "--base-url", "http://127.0.0.1:1/v1")
    auditor = signed_in("auditor")

    page = auditor.page("providers/")

    listed = [(each["name"], each["key"]) for each in site.ok("provider", "list")["providers"]]
    assert listed == [("acme", "stale"), ("keyless", "none")]
    assert re.search("acme .* Key stale .* keyless .* Key no key", words(page))
    assert "removed" not in words(page)
    activity = html.unescape(re.search('href="([^"]*provider=acme)"', page.text)[1])
    assert "to-acme" in auditor.get(activity).text


def test_tokens_and_members_are_searched_and_say_what_became_of_them(site, server, signed_in):
    used, paused, orphan = (
        site.add_member(name, "operator") for name in ("used", "paused", "orphan")
    )
    site.execute(*used.flags)
    site.ok("access", "disable", "paused")
    site.ok("access", "revoke", "orphan")
    site.ok("access", "revoke-token", used.token_id)
    with server.client(used.token) as api:
        assert api.execute().status_code == 401
    for number in range(50):
        site.ok("access", "grant", f"many-{number:02}", "viewer")
    auditor = signed_in("auditor")

    def tokens(**query):
        return words(auditor.get("/admin/tokens/", params=query, follow_redirects=True))

    assert "used revoked by owner, just now just now" in tokens(q=used.token)
    assert f"{orphan.token_id} orphan revoked by owner, just now None on record" in tokens(q="ORPH")
    assert f"{paused.token_id} paused paused" in tokens(state="paused")
    assert "No token matches" in tokens(state="active")
    found = re.findall(
        r"many-\d+|orphan", words(auditor.page("members/", q="many-4", role="viewer"))
    )
    assert found == [f"many-{number}" for number in range(40, 50)]
    assert "orphan Person revoked" in words(auditor.page("members/", p=2))
    assert auditor.page("tokens/", digest__startswith="a").status_code == 400

    refused = {"subject": "used", "outcome": "refused"}
    assert "token of used" in words(auditor.page("audit/", **refused))
    [row] = csv.DictReader(io.StringIO(exports(auditor, **refused)[0].text))
    assert (row["reasons"], row["token_holder"]) == ("credential_revoked", "used")


def test_the_trail_keeps_its_filters_and_leaves_out_page_views(site, api, signed_in):
    api.execute()
    site.ok("access", "add-project", "other")
    site.ok("access", "grant", "the-auditor", "auditor", "--project", "other")
    auditor = signed_in("auditor")
    auditor.page("execution/", request_id="req-1", **DEFAULT)

    page = auditor.page("audit/", target="digest ", **DEFAULT)

    assert len(row_ids(page)) == 1
    assert len(row_ids(auditor.page("audit/", target="digest", page_views="on"))) == 2
    assert 'href="/admin/audit/?project=other&amp;target=digest+"' in page.text
    del auditor.cookies["ql3_session"]
    [late, _] = exports(auditor, target="digest", **DEFAULT)
    assert late.headers["location"] == "/admin/audit/?project=default&target=digest"


@pytest.mark.gunicorn
def test_a_waiting_export_holds_no_connection_and_ends_with_the_role(site, service):
    write_history(40_000)  # Far more than the sockets between the two can buffer.
    site.ok("access", "grant", "reviewer", "auditor")
    with Server(site, QL3_DATABASE_POOL=1) as server, Visitor(server) as reviewer:
        reviewer.enrol(site, "reviewer")
        form = {"csrfmiddlewaretoken": reviewer.cookies["ql3_csrf"]}
        with reviewer.stream("POST", "/admin/audit/export/?format=jsonl", data=form) as export:
            lines = export.iter_lines()
            next(lines)

            assert site.audit("audit.export") == [("allowed", "role_grant")]
            assert {reviewer.get("/readyz").status_code for _ in range(20)} == {200}
            site.ok("access", "revoke", "reviewer")
            with pytest.raises(httpx.RemoteProtocolError, match="incomplete chunked read"):
                list(lines)
    assert site.audit("audit.export")[1:] == [("denied", "subject_unbound")]


@pytest.mark.sqlite
def test_a_pasted_token_is_found_and_reaches_no_address(service, signed_in):
    admin, token = signed_in("admin"), service.token
    pasted = [token, f"Bearer {token}\n", f'QL3_TOKEN="{token}"', token[:-9]]
    searches = {"tokens/": "q", "members/": "q", "audit/": "credential_id", "executions/": "caller"}

    for path, name in searches.items():
        for text in pasted:
            for response in (admin.submit(path, {name: text}), admin.page(path, **{name: text})):
                assert response.headers["location"] == f"/admin/{path}?{name}={service.token_id}"
    assert "service active" in words(admin.page("tokens/", q=service.token_id))
