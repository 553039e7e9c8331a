import pytest

from tests.support.site import CHECKOUT, json_prompt

INSPECT = ["prompt", "inspect", "notes"]


def test_the_catalog_is_closed_and_sorted(site):
    names = ["b", "B", "a_1", "A"]
    second = json_prompt(
        "".join(f"{{{{{name}}}}}" for name in names), *names, id="a", description="First"
    )
    site.publish(json_prompt("Secret wording", id="z"), second)

    assert site.ok(*INSPECT) == {
        "schemaVersion": 1,
        "operation": "prompt.inspect",
        "projectId": "default",
        "packageName": "notes",
        "found": True,
        "publicationState": "active",
        "prompts": [
            {
                "id": "a",
                "name": "A",
                "description": "First",
                "parameters": [
                    {"name": name, "description": None, "required": True}
                    for name in ["A", "a_1", "B", "b"]
                ],
            },
            {"id": "z", "name": "Z", "description": None, "parameters": []},
        ],
    }
    assert "Secret" not in site.run(*INSPECT).stdout


def test_an_unknown_package_is_not_found_and_a_withdrawn_one_is_still_listed(site):
    unknown = site.ok("prompt", "inspect", "other")
    site.ok("package", "withdraw", "notes")
    withdrawn = site.ok(*INSPECT)

    assert (unknown["found"], unknown["publicationState"], unknown["prompts"]) == (False, None, [])
    assert (withdrawn["publicationState"], len(withdrawn["prompts"])) == ("withdrawn", 1)


def test_it_needs_model_invoke_and_is_audited_either_way(site):
    site.ok(*INSPECT, *site.add_member("member", "operator").flags)

    assert site.refused(*INSPECT, *site.add_member("colleague", "viewer").flags) == "forbidden"
    assert site.audit("prompt.inspect") == [
        ("allowed", "role_grant"),
        ("denied", "permission_missing"),
    ]


def duplicate_the_head(site):
    site.sql("ALTER TABLE packages_head RENAME TO heads")
    site.sql("CREATE VIEW packages_head AS SELECT * FROM heads UNION ALL SELECT * FROM heads")


def point_at_another_package(site):
    site.publish(name="other")
    site.sql("UPDATE packages_head SET publication_id = (SELECT max(id) FROM packages_publication)")


def set_document(expression):
    return lambda site: site.sql(f"UPDATE packages_publication SET {expression}")


# The digest of "{", so that only the JSON is wrong.
BRACE = "021fb596db81e6d02bf3d2586ee3981fe519f275c0ac9ca76bbcf2ebb4097d96"


@pytest.mark.parametrize(
    "damage",
    [
        duplicate_the_head,
        point_at_another_package,
        set_document(f"document = '{{', digest = '{BRACE}'"),
        set_document("document = replace(document, 'Digest', 'Forged')"),
        lambda site: site.sql("ALTER TABLE packages_head RENAME TO elsewhere"),
    ],
    ids=["duplicate row", "drifted target", "corrupt JSON", "wrong digest", "storage error"],
)
def test_damage_gives_unavailable(site, damage):
    site.drop_triggers("packages_publication")
    damage(site)

    assert site.refused(*INSPECT) == "unavailable"
    assert site.audit("prompt.inspect") == [("authorization_unavailable", "unavailable")]


def test_list_gives_each_runnable_prompt_with_its_types(site):
    site.ok("package", "publish", CHECKOUT / "examples/ops")
    site.ok("package", "withdraw", "notes")

    shown = site.run("prompt", "list").stdout

    assert "ops/triage-alert     alert: string, critical?: array" in shown
    assert "notes/" not in shown
