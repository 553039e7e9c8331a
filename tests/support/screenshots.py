"""Takes the admin's screenshots, from a throwaway installation with made-up traffic.

python -m tests.support.screenshots            those in docs/images
python -m tests.support.screenshots FOLDER     every page, in light and dark
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.admin import accept_in_browser, chromium, invitation_path
from tests.support.isolation import set_up_django
from tests.support.provider import FakeProvider
from tests.support.server import Server
from tests.support.site import CHECKOUT

IN_DOCS = {"overview": "light", "audit": "light", "execution": "dark"}
PAGES = {
    "overview": "?project=default",
    "overview-of-all": "",
    "audit": "audit/?project=default&target=ops/summarize-log&since=7d",
    "audit-of-all": "audit/",
    "audit-bad-filter": "audit/?since=soon",
    "event": "audit/200/?project=default",
    "execution": "execution/?project=default&request_id=nightly-0412",
    "members": "members/",
    "subject": "members/history/?project=default&name=nightly-job",
    "change-role": "members/change/?project=default&name=nightly-job",
    "revoke-role": "members/revoke/?project=default&name=nightly-job",
    "tokens": "tokens/?project=default",
    "revoke-token": "tokens/revoke/?project=default&id={token_id}",
    "packages": "packages/?project=default",
    "package": "packages/history/?project=default&name=ops",
    "templates": "packages/templates/?project=default&name=ops&generation=2",
    "diff": "packages/diff/?project=default&name=ops&old=1&new=2",
    "withdraw": "packages/withdraw/?project=default&name=ops",
    "providers": "providers/?project=default",
    "budgets": "budgets/?project=default",
    "refusal": "audit/?project=other",
    "not-found": "nothing/",
    "sign-in": "sign-in/",
    "invitation": "{invitation}",
}


def main():
    from tests.support.in_process import InProcessSite

    if sys.argv[1:]:
        folder = Path(sys.argv[1])
        shots = {f"{name}-{theme}": (name, theme) for name in PAGES for theme in ("light", "dark")}
    else:
        folder = CHECKOUT / "docs/images"
        shots = {f"admin-{name}": (name, theme) for name, theme in IN_DOCS.items()}
    with tempfile.TemporaryDirectory() as scratch, FakeProvider() as provider:
        site = InProcessSite(Path(scratch))
        assert site.spawn("init").finish().status == 0
        with site.active():
            blanks = furnish(site, provider)
            own_invitation = invitation_path(site, "owner")
        with Server(site) as server, chromium() as browser:
            page = browser.new_page(viewport={"width": 1280, "height": 740})
            accept_in_browser(page, server.url + own_invitation)
            for file_name, (name, theme) in shots.items():
                page.emulate_media(color_scheme=theme)
                page.goto(f"{server.url}/admin/{PAGES[name].format(**blanks)}")
                page.screenshot(path=folder / f"{file_name}.png")


def furnish(site, provider):
    """Returns what fills the blanks in PAGES."""
    from tests.support.history import write_history

    site.add_provider(provider.url)
    site.ok("provider", "price", "acme", "m1", "--input", "1", "--output", "4")
    site.ok("access", "add-project", "support")
    package = shutil.copytree(CHECKOUT / "examples/ops", site.folder / "ops")
    site.ok("package", "publish", package)
    with (package / "prompts/summarize-log.prompt").open("a") as prompt:
        prompt.write("Answer in five lines at most.\n")
    site.ok("package", "publish", package)
    site.ok("access", "grant", "nightly-job", "viewer")
    job = site.add_member("nightly-job", "operator")
    site.add_member("alert-router", "operator", type="api_app")
    site.add_member("status-page", "operator", type="api_app")
    write_history(6000)
    site.ok("access", "issue-token", "alert-router", "--expires", "6d")
    site.ok("access", "grant", "reviewer", "auditor")
    site.ok("budget", "set", "--window", "month", "--cost", "20", "--tokens", "9000000")
    site.ok("budget", "set", "--window", "day", "--calls", "500", "--per-caller")
    words = ["ops/summarize-log", "-p", "log=Done.", "--request-id", "nightly-0412", *job.flags]
    provider.script = lambda exchange: exchange.send({}, 429)
    site.run("prompt", "execute", *words)
    provider.script = lambda exchange: exchange.answer()
    for _ in ("resumed", "replayed"):
        site.run("prompt", "execute", *words)
    site.ok("audit", "seal")
    site.ok("audit", "verify")
    invitation = invitation_path(site, "reviewer").removeprefix("/admin/")
    return {"token_id": job.token_id, "invitation": invitation}


if __name__ == "__main__":
    set_up_django()
    main()
