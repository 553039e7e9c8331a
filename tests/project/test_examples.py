import builtins
import os
import runpy
import shutil
import ssl
import sys
from types import SimpleNamespace

import httpx
import pytest

from tests.support.nginx import nginx_in_front_of
from tests.support.postgres import free_port
from tests.support.provider import ANSWER, Exchange
from tests.support.server import EXECUTIONS, Server
from tests.support.site import CHECKOUT, SCRIPTS

pytestmark = pytest.mark.sqlite

EXAMPLES = CHECKOUT / "examples"


@pytest.fixture
def site(site):
    site.ok("package", "publish", EXAMPLES / "ops")
    (site.folder / "app.log").write_text("03:04 ERROR no space left on device\n")
    return site


def need(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


@pytest.mark.parametrize("example", ["execute.sh", "execute.py", "execute.mjs"])
def test_a_caller_retries_and_gets_the_one_answer(site, server, service, provider, example):
    def limit_the_first(exchange):
        exchange.send(b"", 429) if len(provider.calls) == 1 else exchange.answer()

    provider.script = limit_the_first
    need({"sh": "curl", "py": "sh", "mjs": "node"}[example.split(".")[1]])
    program = {"execute.sh": "sh", "execute.py": sys.executable, "execute.mjs": "node"}[example]
    (site.folder / "token").write_text(f"{service.token}\n")
    environment = site.environment | {"QL3_URL": server.url, "QL3_TOKEN_FILE": "token"}

    for _ in range(2):
        process = site.spawn(
            "req-1", program=[program, EXAMPLES / "callers" / example], env=environment
        )
        finished = process.finish("ERROR")
        assert (finished.status, ANSWER in finished.stdout) == (0, True), finished
    assert len(provider.calls) == 2


def test_the_cron_job_is_safe_to_rerun_while_the_log_grows(site, provider):
    environment = site.environment | {
        "PATH": f"{SCRIPTS}:{os.environ['PATH']}",
        "XDG_STATE_HOME": str(site.folder),
    }

    for _ in range(2):
        job = site.spawn(
            "app", "app.log", program=[EXAMPLES / "cron/nightly-summary.sh"], env=environment
        )
        assert job.finish().stdout == f"{ANSWER}\n"
        with (site.folder / "app.log").open("a") as log:
            log.write("03:05 INFO more\n")
    assert len(provider.calls) == 1


def test_the_cron_job_says_how_to_run_again_after_an_unknown_outcome(site, provider):
    environment = site.environment | {
        "PATH": f"{SCRIPTS}:{os.environ['PATH']}",
        "XDG_STATE_HOME": str(site.folder),
    }
    provider.script = Exchange.reset
    script = EXAMPLES / "cron/nightly-summary.sh"
    failed = site.spawn("app", "app.log", program=[script], env=environment).finish()
    provider.answers()

    again = site.spawn(failed.stderr.splitlines()[-1], program=["sh", "-c"], env=environment)

    assert (failed.status, again.finish().stdout) == (1, f"{ANSWER}\n")


@pytest.fixture
def sent(site, monkeypatch):
    """QingLong's surroundings for a task, and the notifications that the task sends."""
    home = site.folder / "data/prompts"
    (home / "venv").mkdir(parents=True)
    (home / "venv/bin").symlink_to(SCRIPTS)
    (home / "root").symlink_to(site.root)
    sent = []
    monkeypatch.setattr(
        builtins,
        "QLAPI",
        SimpleNamespace(notify=lambda *message: sent.append(message)),
        raising=False,
    )
    monkeypatch.setenv("QL_DATA_DIR", str(home.parent))
    monkeypatch.setenv("SUMMARY_LOG", str(site.folder / "app.log"))
    return sent


def test_the_qinglong_task_notifies_of_a_failure_and_can_run_again(provider, sent, monkeypatch):
    provider.script = Exchange.reset
    with pytest.raises(SystemExit):
        runpy.run_path(EXAMPLES / "qinglong-task/summarize_log.py")
    provider.answers()
    monkeypatch.setenv("SUMMARY_RETRY", "1")

    runpy.run_path(EXAMPLES / "qinglong-task/summarize_log.py")

    assert ("SUMMARY_RETRY" in sent[0][1], sent[1][1]) == (True, ANSWER)


def test_the_qinglong_task_notifies_once(provider, sent):
    for _ in range(2):
        runpy.run_path(EXAMPLES / "qinglong-task/summarize_log.py")

    assert sent == [("Summary of app.log", ANSWER)]
    assert len(provider.calls) == 1


def test_the_tls_proxy_and_its_settings_work_together(site, service, tmp_path):
    port, trust = free_port(), ssl.create_default_context()
    with (site.root / ".env").open("a") as settings:
        settings.write((EXAMPLES / "deploy/env").read_text())

    with Server(site, "--ai") as server, nginx_in_front_of(server, port, tmp_path) as authority:
        authority.configure_trust(trust)
        response = httpx.post(
            f"https://127.0.0.1:{port}{EXECUTIONS}",
            json={"parameters": {"text": "x" * 500_000}},
            headers={"authorization": f"Bearer {service.token}"},
            verify=trust,
            trust_env=False,
            timeout=60,
        )

    assert response.json()["result"]["text"] == ANSWER
    assert "strict-transport-security" in response.headers
