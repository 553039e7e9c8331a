import json
import re

import pytest

INSPECT = ["prompt", "inspect", "notes"]


def test_grant_revoke_and_list(bare_site):
    bare_site.ok("access", "grant", "member", "viewer")
    assert bare_site.ok("access", "grant", "member", "operator")["bindingVersion"] == 2
    bare_site.ok("access", "grant", "ci", "publisher", "--type", "api_app")
    bare_site.ok("access", "revoke", "member")

    members = bare_site.ok("access", "list")["members"]

    assert [(each["name"], each["type"], each["role"]) for each in members] == [
        ("ci", "api_app", "publisher"),
        ("owner", "user", "owner"),
    ]
    assert bare_site.ok("access", "revoke", "member")["bindingVersion"] == 4


def test_a_project_keeps_one_owner(bare_site):
    assert bare_site.refused("access", "revoke", "owner") == "invalid_request"
    assert bare_site.refused("access", "grant", "owner", "admin") == "invalid_request"
    assert bare_site.refused("access", "disable", "owner") == "invalid_request"

    bare_site.ok("access", "grant", "member", "owner")
    bare_site.ok("access", "revoke", "owner")
    assert bare_site.refused(*INSPECT) == "forbidden"
    # The installation owner can always get back in.
    bare_site.ok("access", "grant", "owner", "owner")


def test_a_token_is_shown_once_and_stored_nowhere(bare_site):
    issued = bare_site.ok("access", "issue-token", "owner", "--expires", "1h")

    assert re.fullmatch(rf"ql3c_{issued['id']}_[\w-]{{43}}", issued["token"])
    assert bare_site.places_holding(issued["token"][-43:]) == []
    assert bare_site.ok("access", "tokens")["tokens"][1]["expiresAt"] == issued["expiresAt"]


def test_out_never_overwrites_a_credential(bare_site):
    credential = bare_site.root / "credential.json"
    before = credential.read_text()

    assert (
        bare_site.refused("access", "issue-token", "owner", "--out", credential)
        == "invalid_request"
    )
    assert credential.read_text() == before


ENDINGS = {
    "by id": lambda site, member: site.ok("access", "revoke-token", member.token_id),
    "from stdin": lambda site, member: site.ok(
        "access", "revoke-token", "--stdin", stdin=member.token
    ),
    "all for": lambda site, member: site.ok("access", "revoke-token", "--all-for", "member"),
    "disabled": lambda site, member: site.ok("access", "disable", "member"),
    "expired": lambda site, member: site.sql("UPDATE access_credential SET expires_at_ms = 1"),
    "guessed": lambda site, member: member.file.write_text(
        member.file.read_text().replace(member.token[-43:], "A" * 43)
    ),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_token_that_has_ended_is_rejected_without_a_subject(bare_site, ending):
    member = bare_site.add_member("member", "operator")
    bare_site.ok(*INSPECT, *member.flags)

    ENDINGS[ending](bare_site, member)

    assert bare_site.refused(*INSPECT, *member.flags) == "authentication_required"
    last = "SELECT outcome, subject_id, authentication_id FROM audit_securityaudit ORDER BY id DESC"
    assert bare_site.sql(last)[0] == ("authentication_rejected", None, None)


def test_a_token_given_as_an_id_is_not_recorded(bare_site):
    token = bare_site.ok("access", "issue-token", "owner")["token"]

    finished = bare_site.run("access", "revoke-token", token)

    assert (finished.status, token in finished.stderr) == (1, False)
    assert bare_site.places_holding(token) == []


def test_an_admin_gains_no_higher_role(bare_site):
    member = bare_site.add_member("member", "admin")
    bare_site.add_member("boss", "owner")

    for words in (
        ["grant", "member", "owner"],
        ["grant", "boss", "viewer"],
        ["revoke", "boss"],
        ["issue-token", "boss"],
        ["revoke-token", "--all-for", "boss"],
        ["archive-project", "default"],
    ):
        assert bare_site.refused("access", *words, *member.flags) == "forbidden"


def test_a_token_never_outranks_its_issuer(bare_site):
    member, file = bare_site.add_member("member", "admin"), bare_site.root / "colleague.json"
    bare_site.ok("access", "grant", "colleague", "viewer", *member.flags)
    bare_site.ok("access", "issue-token", "colleague", "--out", file, *member.flags)

    bare_site.ok("access", "grant", "colleague", "owner")

    assert (
        bare_site.refused("access", "grant", "member", "owner", "--credential", file) == "forbidden"
    )


def test_an_admin_gains_nothing_in_another_project(bare_site):
    bare_site.ok("access", "add-project", "other")
    stranger = bare_site.add_member("colleague", "owner", project="other")
    member, file = bare_site.add_member("member", "admin"), bare_site.root / "as-colleague.json"
    bare_site.ok("access", "grant", "colleague", "viewer", *member.flags)
    bare_site.ok("access", "issue-token", "colleague", "--out", file, *member.flags)

    for credential in (member.file, file):
        for words in (INSPECT, ["audit", "list"], ["access", "grant", "member", "viewer"]):
            there, nowhere = (
                bare_site.run(*words, "--credential", credential, "--project", project, "--json")
                for project in ("other", "nowhere")
            )
            assert (there.reason, there) == ("forbidden", nowhere)
    assert (
        bare_site.refused("access", "revoke-token", stranger.token_id, *member.flags)
        == "invalid_request"
    )
    assert bare_site.ok("access", "revoke-token", "--all-for", "colleague", *member.flags)[
        "revoked"
    ] != [stranger.token_id]
    bare_site.ok(*INSPECT, *stranger.flags, "--project", "other")


@pytest.mark.parametrize("name", ["member", "owner"])
def test_what_spans_projects_needs_the_roots_own_credential(site, name):
    member = site.add_member(name, "owner")

    for words in (
        ["access", "add-project", "other"],
        ["access", "disable", "member"],
        ["feature", "deactivate"],
        ["provider", "add", "x", "--base-url", "https://x.example", "--model", "m", "--no-key"],
        ["provider", "update", "acme", "--base-url", "https://x.example"],
        ["provider", "set-key", "acme", "--no-key", "--all-projects"],
        ["provider", "remove", "acme"],
    ):
        assert site.refused(*words, *member.flags) == "forbidden"


def test_an_archived_project_can_only_be_read(site):
    site.ok("access", "archive-project", "default")

    assert site.refused("package", "withdraw", "notes") == "forbidden"
    assert site.ok("package", "list")["packages"][0]["state"] == "active"


def test_an_audit_row_has_every_column(bare_site):
    member = bare_site.add_member("member", "viewer")
    bare_site.refused(*INSPECT, *member.flags)

    row = bare_site.ok("audit", "list")["events"][0]

    expected = {
        "operationId": "prompt.inspect",
        "projectId": "default",
        "subject": {"type": "user", "id": "member"},
        "authenticationId": f"local_credential:{member.token_id}",
        "outcome": "denied",
        "reasons": ["permission_missing"],
        "fence": {"projectVersion": 1, "bindingVersion": 1},
        "target": "notes",
        "credentialId": member.token_id,
    }
    assert {key: row[key] for key in expected} == expected
    assert len(row["mac"]) == 64
    assert bare_site.refused("audit", "list", *member.flags) == "forbidden"


def test_a_name_cannot_command_the_terminal(bare_site):
    assert bare_site.refused("access", "grant", "\x1b[2Jmei", "viewer") == "invalid_request"
    bare_site.ok("access", "grant", "\u202emei", "viewer")

    shown = bare_site.run("audit", "list").stdout + bare_site.run("access", "list").stdout

    assert "\\u202emei" in shown
    assert not {"\x1b", "\u202e"} & set(shown)


@pytest.mark.sqlite
def test_a_credential_file_in_any_layout(bare_site):
    file = bare_site.root / "credential.json"
    pretty = json.dumps(json.loads(file.read_text()), indent=2).replace("\n", "\r\n")
    file.write_bytes(pretty.encode("utf-8-sig"))

    assert bare_site.ok("feature", "status")["state"] == "active"


def test_tokens_end_with_the_role_for_good(site):
    member = site.add_member("bob", "operator")

    site.ok("access", "revoke", "bob")
    site.ok("access", "grant", "bob", "operator")

    assert site.execute(*member.flags).reason == "authentication_required"
