import json
import os

import pytest

from tests.support.site import CHECKOUT, DIGEST, Site, json_prompt, write_package

pytestmark = pytest.mark.sqlite


def problems(site, folder):
    finished = site.run("package", "check", folder, "--json")
    assert finished.reason == "invalid_request"
    return finished.json["message"]


def test_new_and_check_need_no_root(tmp_path):
    rootless = Site(tmp_path)

    rootless.ok("package", "new", "notes")

    assert rootless.ok("package", "check", "notes")["prompts"] == ["summarize"]
    assert rootless.refused("package", "new", "notes") == "invalid_request"
    assert not rootless.root.exists()


def test_the_example_package_is_valid(bare_site):
    assert len(bare_site.ok("package", "check", CHECKOUT / "examples/ops")["prompts"]) == 3


def test_a_full_qinglong_package_publishes_its_prompts_and_names_the_rest(bare_site, tmp_path):
    folder = write_package(tmp_path / "notes", DIGEST, json_prompt("Unlisted", id="draft"))
    package = {
        "apiVersion": "qinglong.io/v1alpha1",
        "kind": "Package",
        "metadata": {
            "name": "notes",
            "displayName": "N",
            "version": "1.0.0",
            "description": "D",
            "license": "MIT",
        },
        "spec": {
            "compatibility": {
                "qinglong": ">=3.0.0-0",
                "architectures": ["amd64"],
                "deploymentProfiles": ["edge"],
            },
            "runtimes": [],
            "resources": {
                "memory": {"recommended": "16Mi"},
                "disk": {"install": "1Mi", "working": "1Mi"},
            },
            "permissions": {"network": {"allowedHosts": []}, "secrets": [], "tools": []},
            "contents": {
                "tasks": ["tasks/a.json"],
                "workflows": [],
                "prompts": ["prompts/digest.json"],
                "tools": [],
            },
        },
    }
    (folder / "package.json").write_text(json.dumps(package))

    published = bare_site.ok("package", "publish", folder)

    assert (published["prompts"], published["skipped"]) == (["digest"], ["tasks/a.json"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them_publish_the_same_content(site, tmp_path, encoding):
    folder = write_package(tmp_path / "saved", DIGEST)
    for path in folder.rglob("*.json"):
        pretty = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True)
        path.write_bytes(pretty.replace("\n", "\r\n").encode(encoding))

    assert site.ok("package", "publish", folder)["changed"] is False


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        (
            json_prompt("{{ a }} {{a.b}} {{a-b}}", "a", "a.b", "a-b"),
            "Parameter a appears only with spaces",
        ),
        (json_prompt("{{a}}"), "not a declared parameter"),
        (json_prompt("Hi", "a"), "never uses it"),
        (json_prompt("{{a}}", "a", "a"), "more than once"),
        (json_prompt("Ring\a"), "control character"),
        (json_prompt("x" * 600_000), "524288 bytes"),
        (json_prompt("Hi", id="Upper"), "The id must be"),
        (json_prompt("Hi", description="two\nlines"), "one line"),
        (json_prompt("Hi", description=None), "$.description"),
        (json_prompt("Hi", model="m1"), "unknown field `model`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_prompt_is_refused_with_its_file(bare_site, tmp_path, prompt, cause):
    message = problems(bare_site, write_package(tmp_path / "bad", prompt))

    assert message.startswith(f"prompts/{prompt['id']}.json")
    assert cause in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"id": "a",\n"id": "b"}', 'repeats the key "id"'),
        (b'{"id":\n\n}', "line 3"),
        (b"[" * 100_000, "nested more than 32"),
        (b"[" * 33 + b"]" * 33, "nested more than 32"),
        (b'{"id": "\\ud800"}', "not valid Unicode"),
        (b'{"id": NaN}', "number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_json_is_refused_with_its_cause(bare_site, tmp_path, content, cause):
    folder = write_package(tmp_path / "bad")
    (folder / "prompts/a.json").write_bytes(content)

    assert cause in problems(bare_site, folder)


def test_every_problem_is_reported_at_once(bare_site, tmp_path):
    folder = write_package(
        tmp_path / "bad", json_prompt("{{a}}", id="a"), json_prompt("{{b}}", id="b"), name="Bad"
    )

    assert len(problems(bare_site, folder).splitlines()) == 3


def test_nothing_outside_the_folder_is_read(bare_site, tmp_path):
    outside = write_package(tmp_path / "outside", DIGEST)
    folder = write_package(tmp_path / "notes")
    (folder / "prompts/link.json").symlink_to(outside / "prompts/digest.json")
    os.mkfifo(folder / "prompts/pipe.json")
    assert "leads out" in problems(bare_site, folder)
    assert "not a regular file" in problems(bare_site, folder)

    contents = {"prompts": ["prompts/../../outside/prompts/digest.json"]}
    (folder / "package.json").write_text(
        json.dumps({"metadata": {"name": "n"}, "spec": {"contents": contents}})
    )
    assert "must lie under prompts/" in problems(bare_site, folder)
