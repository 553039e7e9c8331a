"""The README's five commands, as a new user types them."""

import json
import re
import shlex
import shutil
import subprocess

import pytest

from tests.support.installs import install
from tests.support.provider import ANSWER
from tests.support.site import CHECKOUT, KEY, SCRIPTS, clean_environment

pytestmark = pytest.mark.slow


def follow_readme(folder, scripts, url, key, model, *, extra_flags=""):
    """Run the commands that follow the install, against the given provider."""
    readme = (CHECKOUT / "README.md").read_text()
    commands = re.search(r"pipx install \.\n(.*?)```", readme, re.DOTALL)[1]
    provider = f"--base-url {url} --model {model} --key-stdin <<<{shlex.quote(key)}"
    commands = re.sub(r"--base-url .*", provider, commands)
    shutil.copytree(CHECKOUT / "examples", folder / "examples")
    (folder / "app.log").write_text("03:04 ERROR backup: no space left on device\n")
    environment = clean_environment(HOME=folder, PATH=f"{scripts}:/usr/bin:/bin")
    environment.pop("PYTHONPATH", None)
    script = f"{commands.rstrip()} {extra_flags}"
    return subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_they_work_when_installed_elsewhere_without_the_server(tmp_path, provider, origin):
    scripts = install(tmp_path, origin=origin)

    finished = follow_readme(tmp_path, scripts, provider.url, KEY, "m1")

    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.endswith(f"\n{ANSWER}\n")
    assert "no space left" in provider.calls[0].text
    assert (tmp_path / ".local/share/qinglong/qinglong.sqlite3").exists()
    assert not list(tmp_path.glob("venv/lib/*/site-packages/rest_framework"))


def test_they_get_an_answer_from_a_real_model(tmp_path, real_model):
    flags = "--max-output-tokens 40 --json"

    finished = follow_readme(tmp_path, SCRIPTS, *real_model, extra_flags=flags)

    assert finished.returncode in {0, 4}, finished.stderr
    result = json.loads(finished.stdout.splitlines()[-1])["result"]
    assert result["text"].strip()
    assert 0 < result["usage"]["outputTokens"] <= 40
