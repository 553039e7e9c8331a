"""Secrets typed where a name goes, and standard streams that fail."""

import os
from pathlib import Path

import pytest

from tests.support.site import DIGEST, KEY, Site, write_package


@pytest.mark.parametrize(
    "words",
    [
        "access revoke TOKEN",
        "access grant TOKEN viewer",
        "access disable TOKEN",
        "access list --credential TOKEN",
        "access list --project TOKEN",
        "package withdraw TOKEN",
        "prompt execute notes/digest -p text=Hi --request-id TOKEN",
    ],
)
def test_a_token_in_the_wrong_place_is_neither_echoed_nor_stored(site, words):
    token = site.ok("access", "issue-token", "owner")["token"]

    finished = site.run(*words.replace("TOKEN", token).split())

    assert finished.status == 1
    assert token[-43:] not in finished.stderr
    assert site.places_holding(token[-43:]) == []


@pytest.mark.parametrize("action", ["set-key --no-key", "revoke", "check", "remove"])
def test_a_key_in_place_of_its_providers_name_is_neither_echoed_nor_stored(site, action):
    finished = site.run("provider", *action.split(), KEY)

    assert "provider_not_configured" in finished.stderr
    assert KEY not in finished.stderr
    assert site.places_holding(KEY) == []


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("command", "status", "says"),
    [
        ("prompt execute notes/digest -p text=Hi >/dev/full", 1, "No space left on device"),
        ("audit list >/dev/full", 1, "No space left on device"),
        ("prompt execute notes/digest --file text=- <&-", 1, "stdin is empty"),
        ("prompt execute notes/digest -p text=Hi >&-", 0, ""),
        ("serve --bind 127.0.0.1:99999", 2, "at most 65535"),
    ],
)
def test_a_broken_stream_or_port_is_no_traceback(site, command, status, says):
    if "/dev/full" in command and not Path("/dev/full").exists():
        pytest.skip("there is no /dev/full")

    finished = site.spawn(site.ql3, program=["sh", "-c", f'"$0" {command}']).finish()

    assert finished.status == status
    assert says in finished.stderr
    assert "Traceback" not in finished.stderr


@pytest.mark.sqlite
def test_a_file_name_that_is_not_utf8_still_gives_json(site):
    folder = write_package(site.folder / "legacy", DIGEST)
    (folder / "prompts" / os.fsdecode("说明.txt".encode("gbk"))).touch()

    assert "txt" in str(Site.run(site, "package", "publish", folder, "--json").json)
