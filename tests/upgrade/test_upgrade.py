"""What the released version stored opens whole, and its replicas go on serving."""

import os
import re
import subprocess

import pytest

from tests.support.admin import Visitor
from tests.support.filled import KEEP, assert_all_opens
from tests.support.provider import ANSWER
from tests.support.server import Server
from tests.support.site import CHECKOUT, KEY, SCRIPTS, Site

pytestmark = pytest.mark.slow

OPERATIONS = CHECKOUT / "docs/operations.md"


def assert_old_ids_hold(site, provider):
    calls = len(provider.calls)
    assert site.execute(request_id="answered").status == 3
    assert site.execute(*KEEP, request_id="kept").json["result"]["text"] == ANSWER
    assert site.execute(request_id="unknown").reason == "outcome_unknown"
    assert site.execute(request_id="answered", text="Other").reason == "request_conflict"
    assert len(provider.calls) == calls
    assert site.execute(request_id="unspent").json["status"] == "resumed"


def assert_old_records_hold(site, released):
    shown = site.ok("budget", "show")
    assert shown["total"] == released.use["total"]
    assert [each["used"] for each in shown["budgets"]] == [
        each["used"] for each in released.use["budgets"]
    ]
    assert site.ok("audit", "verify", "--checkpoint", released.seal)["intact"]
    assert site.refused("package", "publish", released.quarantined) == "policy_rejected"
    assert site.ok("package", "publish", released.packed)["changed"] is False


def assert_old_access_holds(server, released):
    with server.client(released.service.token) as api:
        assert api.execute("over-http", keep="1h").json()["result"]["text"] == ANSWER
    with server.client(released.revoked.token) as api:
        assert api.execute("refused").status_code == 401
    with Visitor(server) as browser:
        browser.cookies = released.reviewer.cookies
        assert browser.page("audit/").is_redirect
        browser.sign_in("reviewer", released.reviewer.app.next_code())
        assert browser.is_signed_in


def assert_replicas_share_their_ids(old, new, token, provider):
    calls = len(provider.calls)
    with old.client(token) as old_api, new.client(token) as new_api:
        for request_id, apis in {"a": (old_api, new_api), "b": (new_api, old_api)}.items():
            replies = [api.execute(request_id, keep="1h").json() for api in apis]
            assert [reply["status"] for reply in replies] == ["executed", "existing"]
            assert replies[1]["result"]["text"] == ANSWER
    assert len(provider.calls) == calls + 2


def test_an_upgrade_keeps_everything_while_an_old_replica_serves(released, provider):
    site = Site(released.site.folder, released.site.database_url)

    assert "ql3 keys recovery" in site.ok("migrate")["warning"]

    assert_old_records_hold(site, released)
    assert_old_ids_hold(site, provider)
    assert_all_opens(site, provider)
    assert site.refused("access", "grant", KEY, "viewer") == "invalid_request"
    site.ok("access", "grant", "dismissed", "operator")
    with Server(site, "--ai") as server:
        with server.client(released.dismissed.token) as api:
            assert api.execute("refused").status_code == 401
        assert_old_access_holds(server, released)
        assert_replicas_share_their_ids(released.server, server, released.service.token, provider)
    assert released.reviewer.page("budgets/").status_code == 200
    released.site.add_member("late", "viewer")
    released.site.ok("budget", "set", "--window", "day", "--calls", "99")
    released.site.ok("provider", "price", "acme", "m2", "--input", "1", "--output", "2")
    assert site.ok("budget", "show")["total"]["calls"] == released.use["total"]["calls"] + 4
    assert site.ok("budget", "forgive", "--since", "1d")["calls"] == 1
    assert site.ok("audit", "verify")["intact"]
    assert site.ok("doctor")["healthy"]


def restore_by_the_recipe(old, site, cluster):
    """The released version had PostgreSQL's users dump the database and copy the root by hand."""
    dumping = 'pg_dump -Fc -f qinglong.dump -d "$QL3_DATABASE_URL"'
    dumping += ' && tar -C "$QL3_ROOT" -chf qinglong-root.tar .'
    [restoring] = re.findall(r"```sh\n(set -eu.*?)```", OPERATIONS.read_text(), re.DOTALL)
    path = {"PATH": f"{SCRIPTS}:{cluster.programs}:{os.environ['PATH']}"}
    for script, each in [(dumping, old), (restoring, site)]:
        subprocess.run(
            ["sh", "-c", script], env=each.environment | path, cwd=old.folder, check=True
        )


def test_an_old_backup_restores(request, released, provider, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    if released.site.database_url:
        cluster = request.getfixturevalue("postgres")
        cluster.sql("CREATE DATABASE from_old_backup")
        site = Site(tmp_path / "elsewhere", cluster.url("from_old_backup"))
        restore_by_the_recipe(released.site, site, cluster)
    else:
        site = Site(tmp_path / "elsewhere")
        released.site.ok("backup", tmp_path / "backup.zip")
        site.ok("restore", tmp_path / "backup.zip")
    site.ok("feature", "activate")

    assert_old_records_hold(site, released)
    assert_old_ids_hold(site, provider)
    assert_all_opens(site, provider)
    with Server(site, "--ai") as server:
        assert_old_access_holds(server, released)
