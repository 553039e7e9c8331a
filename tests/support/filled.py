"""An installation with something in every encrypted column."""

import json

from tests.support.provider import ANSWER
from tests.support.site import KEY

KEEP = ["--keep", "7d"]
# For SQLite, whose error then quotes a byte that is not UTF-8.
SPOIL_THE_SCHEMA = (
    "PRAGMA writable_schema = ON; "
    "UPDATE sqlite_master SET sql = 'CREATE ' || CAST(x'ff' AS TEXT) WHERE name = 'prompts_run'"
)


def fill_encrypted_columns(site):
    site.add_provider("http://127.0.0.1:9/v1", "--proxy", "http://127.0.0.1:9", name="proxied")
    assert site.execute(*KEEP, request_id="kept").status == 0


def assert_all_opens(site, provider, request_id="afterwards"):
    assert site.ok("prompt", "output", "notes/digest", "kept")["result"]["text"] == ANSWER
    assert site.execute(request_id=request_id).status == 0
    assert provider.calls[-1].headers["authorization"] == f"Bearer {KEY}"
    assert doctor(site)["decryption"]["status"] == "ok"


def doctor(site, *flags):
    """The result of each check, by its name."""
    return {check["name"]: check for check in site.run("doctor", "--json", *flags).json["checks"]}


def edit_keyring(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
