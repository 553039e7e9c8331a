"""`ql3 runs`: what failed last night, why, and what did it cost."""

import pytest

from tests.support.site import DIGEST


@pytest.fixture
def li(site, provider):
    """An operator with one answer and one failure, beside two answers of the owner's."""
    member = site.add_member("li", "operator")
    site.ok("provider", "price", "acme", "m1", "--input", 1, "--output", 1)
    site.execute(request_id="a")
    site.publish(DIGEST, DIGEST | {"id": "other"})
    site.ok("prompt", "execute", "notes/other", "-p", "text=Hi", "-m", "m2", "--request-id", "b")
    site.execute(*member.flags, request_id="c")
    provider.sends({"error": {"message": "Oops."}}, 500)
    site.execute(*member.flags, request_id="d")
    return member


def ids(site, *flags):
    return "".join(run["requestId"] for run in site.ok("runs", "list", *flags)["runs"])


def test_the_list_is_newest_first_and_can_be_narrowed(site, li):
    narrowed = {
        "": "dcba",
        "--failed": "d",
        "--status succeeded --generation 2": "cb",
        "--reason outcome_unknown": "d",
        "--model m2": "b",
        "--provider acme --model acme/m1": "dca",
        "--target other": "b",
        "--caller owner": "ba",
        "--target notes/other": "b",
        "--target notes --limit 3": "dcb",
        "--since 1h": "dcba",
        "--until 1h": "",
        "--since 1900-01-01 --until 9999-12-30": "dcba",
    }

    assert {flags: ids(site, *flags.split()) for flags in narrowed} == narrowed
    [failed] = site.ok("runs", "list", "--failed")["runs"]
    facts = ("caller", "reason", "spent", "provider", "model", "generation", "costMicros")
    assert [failed[key] for key in facts] == ["li", "outcome_unknown", "maybe", "acme", "m1", 2, 0]
    assert "failed (HTTP 500)" in site.run("runs", "list", "--failed").stdout


def test_the_summary_adds_up_by_each_key(site, li):
    def summary(by):
        groups = site.ok("runs", "summary", "--by", by)["groups"]
        return {each["key"]: (each["runs"], each["failed"], each["costMicros"]) for each in groups}

    assert summary("prompt") == {"notes/digest": (3, 1, 30), "notes/other": (1, 0, 0)}
    assert summary("caller") == {"li": (2, 1, 15), "owner": (2, 0, 15)}
    assert summary("model") == {"acme/m1": (3, 1, 30), "acme/m2": (1, 0, 0)}
    assert summary("generation") == {"notes@1": (1, 0, 15), "notes@2": (3, 1, 15)}
    assert sum(runs for runs, _, _ in summary("day").values()) == 4
    assert "outcome_unknown 1" in site.run("runs", "summary").stdout


@pytest.mark.sqlite
def test_an_operator_sees_only_their_own_and_only_within_reach(site, li):
    assert (ids(site, *li.flags), ids(site, *li.flags, "--caller", "owner")) == ("dc", "")
    assert [each["key"] for each in site.ok("runs", "summary", *li.flags)["groups"]] == [
        "notes/digest"
    ]

    site.ok("access", "grant", "li", "operator", "--only", "notes/other")
    site.ok("access", "add-project", "empty")

    assert (ids(site, *li.flags), ids(site, "--project", "empty")) == ("", "")


def test_a_run_whose_process_was_killed_counts_as_failed(site, provider):
    provider.holds()
    command = site.spawn(*site.execute_words())
    provider.wait_for_calls()
    command.kill()
    command.finish()
    site.pass_deadlines()

    [group] = site.ok("runs", "summary")["groups"]
    assert (ids(site, "--failed"), group["reasons"]) == ("req-1", {"outcome_unknown": 1})
    assert group["estimated"] == 1


@pytest.mark.sqlite
def test_pages_follow_each_other_over_http(site, li, client):
    headers, seen, query = {"authorization": f"Bearer {li.token}"}, [], {"limit": 1}
    while query.get("after", "") is not None:
        page = client.get("/api/v3/projects/default/runs", query, headers=headers).json()
        seen += [run["requestId"] for run in page["runs"]]
        query["after"] = page["next"]

    assert seen == ["d", "c"]
