import csv

import pytest

from tests.support.admin import (
    PASSWORD,
    accept_in_browser,
    chromium,
    find_chromium,
    invitation_path,
)
from tests.support.server import PROJECT

pytestmark = pytest.mark.slow


@pytest.fixture
def page():
    if find_chromium() is None:
        pytest.skip("Chromium was not found: install it, or set QL3_TEST_CHROMIUM")
    with chromium() as browser:
        page, complaints = browser.new_page(), []
        # A missing file, and anything that the content security policy blocks, shows here.
        page.on("console", lambda message: complaints.append(message.text))
        yield page
        assert complaints == []


@pytest.fixture
def invitation(site):
    """Ask for it before `page`: Django runs no command while Playwright's event loop does."""
    site.ok("access", "grant", "reviewer", "admin")
    return invitation_path(site, "reviewer")


def test_a_reviewer_follows_a_denial_exports_it_and_revokes_the_token(
    site, server, service, api, invitation, page
):
    api.execute("invoice-42")
    assert api.delete(f"{PROJECT}/packages/notes").status_code == 403

    app = accept_in_browser(page, server.url + invitation)
    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Name").fill("reviewer")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_label("Code from your app").fill(app.next_code())
    page.get_by_role("button", name="Sign in").click()
    assert "permission_missing" in page.locator("#denials").inner_text()

    page.get_by_role("link", name="Audit trail").click()
    page.get_by_role("link", name="succeeded").click()
    assert "Attempt 1 admitted for service" in page.locator("#timeline").inner_text()
    assert "Input tokens\n11" in page.locator("#usage").inner_text()
    assert page.get_by_role("link", name="Generation 1").is_visible()
    page.get_by_role("link", name="service").click()
    assert "operator" in page.locator("#roles").inner_text()

    page.get_by_role("link", name="Audit trail").click()
    page.get_by_label("Outcome").select_option("denied")
    page.get_by_role("button", name="Filter").click()
    page.wait_for_url("**outcome=denied**")
    [denial] = page.locator("#events tbody tr").all()
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    with download.value.path().open(encoding="utf-8-sig") as file:
        [exported] = csv.DictReader(file)
    assert (exported["subject_id"], exported["operation_id"]) == ("service", "package.withdraw")

    denial.get_by_role("link").first.click()
    page.get_by_role("link", name=service.token_id).click()
    page.get_by_role("link", name="Revoke").click()
    assert api.execute("before-confirming").status_code == 200
    page.get_by_role("button", name="Revoke the token").click()

    assert page.get_by_role("status").inner_text() == f"Token {service.token_id} is revoked."
    assert api.execute("after-confirming").status_code == 401
    assert site.audit("audit.export") == [("allowed", "role_grant")]


@pytest.mark.sqlite
def test_the_theme_follows_the_system_until_it_is_switched(server, page):
    def background():
        return page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")

    page.goto(f"{server.url}/admin")
    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light

    page.locator(".theme-toggle").click()
    assert background() == light
