import shutil

import pytest


def test_a_lost_credential_is_replaced_and_the_old_one_ends(bare_site):
    leaked = shutil.move(bare_site.root / "credential.json", bare_site.root / "leaked.json")
    assert bare_site.refused("access", "list") == "authentication_required"

    bare_site.ok("access", "recover")

    bare_site.ok("access", "add-project", "other")
    assert bare_site.refused("access", "list", "--credential", leaked) == "authentication_required"
    assert bare_site.audit("access.recover") == [("allowed", "installation_owner,root_control")]


@pytest.mark.sqlite
def test_reading_a_shared_root_is_not_controlling_it(bare_site):
    bare_site.root.chmod(0o750)

    assert bare_site.refused("access", "recover") == "forbidden"
