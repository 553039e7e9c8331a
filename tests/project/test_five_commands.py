"""The README's five commands, as a new user types them, far from any checkout."""

import json
import re
import shlex
import subprocess

import pytest

from tests.support.installs import claimed_pythons, find_python, install
from tests.support.provider import ANSWER
from tests.support.site import CHECKOUT, SCRIPTS, clean_environment

pytestmark = pytest.mark.slow

OLDEST, *_, NEWEST = claimed_pythons()


def follow_readme(folder, scripts, url, *, key=None, model=None, extra_flags=""):
    """Run the commands that follow the install, against the given provider."""
    readme = (CHECKOUT / "README.md").read_text()
    commands = re.search(r"pipx install [^\n]*\n(.*?)```", readme, re.DOTALL)[1]
    commands = re.sub(r"--base-url \S+", f"--base-url {url}", commands)
    if model:
        commands = re.sub(r"--model \S+", f"--model {model}", commands)
    if key:
        commands = commands.replace("--no-key", f"--key-stdin <<<{shlex.quote(key)}")
    environment = clean_environment(HOME=folder, PATH=f"{scripts}:/usr/bin:/bin")
    environment.pop("PYTHONPATH", None)
    script = f"{commands.rstrip()} {extra_flags}"
    return subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("version", [OLDEST, NEWEST])
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_they_work_when_installed_elsewhere_without_the_server(tmp_path, provider, origin, version):
    scripts = install(tmp_path, origin=origin, interpreter=find_python(version))

    finished = follow_readme(tmp_path, scripts, provider.url)

    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.endswith(f"\n{ANSWER}\n")
    assert "Warning" not in finished.stderr
    assert "no space left" in provider.calls[0].text
    assert (tmp_path / ".local/share/qinglong/qinglong.sqlite3").exists()
    installed = {path.name for path in tmp_path.glob(f"venv/lib/python{version}/site-packages/*")}
    assert "qinglong" in installed
    assert "rest_framework" not in installed


@pytest.mark.parametrize("live", ["real_ollama", "real_model"])
def test_they_get_an_answer_from_a_real_model(request, tmp_path, live):
    url, key, model = request.getfixturevalue(live)
    key = None if live == "real_ollama" else key
    flags = "--max-output-tokens 40 --json"

    finished = follow_readme(tmp_path, SCRIPTS, url, key=key, model=model, extra_flags=flags)

    assert finished.returncode in {0, 4}, finished.stderr
    result = json.loads(finished.stdout.splitlines()[-1])["result"]
    assert result["text"].strip()
    assert 0 < result["usage"]["outputTokens"] <= 40
