"""The steps of the tour. Each is a real command in its own process."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import TextIO

from qinglong.core.refusals import invalid
from qinglong.core.reports import Exit

_LOG = """\
03:00:01 INFO  backup: started for /srv/photos
03:04:12 ERROR backup: write failed: no space left on device /mnt/usb
03:04:42 ERROR backup: retry 1 failed: no space left on device /mnt/usb
03:04:43 INFO  backup: gave up with 812 of 4210 files copied
"""


def take_tour(*, base_url: str, model: str, key: str | None, out: TextIO) -> list[str]:
    """Return the commands that were run."""
    with tempfile.TemporaryDirectory(prefix="ql3-demo-") as folder:
        tour = _Tour(Path(folder), out)
        (tour.folder / "app.log").write_text(_LOG)
        execute = "prompt execute notes/summarize --file text=app.log --request-id night-1"
        provider = (
            f"provider add demo --base-url {shlex.quote(base_url)} --model {shlex.quote(model)}"
        )

        tour.say("Create a root: keys, a database and an owner.")
        tour.run("init")
        tour.say("Add a provider. A key would be stored encrypted, and never shown to a caller.")
        tour.run(f"{provider} {'--key-stdin' if key else '--no-key'}", stdin=key or "")
        tour.say("Write a package, and publish it.")
        tour.run("package new notes")
        tour.run("package publish notes")
        tour.say("Callers see the parameters, never the template.")
        tour.run("prompt inspect notes")
        tour.say("Run it on a log.")
        tour.run(execute, expect={Exit.DONE, Exit.CUT_SHORT})
        tour.say("Send the same request id again: the model is not called twice.")
        tour.run(execute, expect={Exit.ALREADY_DONE})
        tour.say("Every step was audited, and nothing that was said is stored.")
        tour.run("audit list")
        tour.say("That was the tour, and its root is now deleted. For your own: ql3 init")
        return tour.commands


class _Tour:
    def __init__(self, folder: Path, out: TextIO) -> None:
        self.folder = folder
        self.commands: list[str] = []
        self._out = out
        # None of the user's own settings may lead the tour to their real database.
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("QL3_")
        }
        self._environment = inherited | {"QL3_ROOT": str(folder / "root")}

    def say(self, text: str) -> None:
        print(f"\n# {text}", file=self._out, flush=True)

    def run(self, words: str, *, stdin: str = "", expect: Collection[Exit] = (Exit.DONE,)) -> None:
        self.commands.append(f"ql3 {words}")
        print(f"$ ql3 {words}", file=self._out, flush=True)
        finished = subprocess.run(
            [sys.executable, "-m", "qinglong", *shlex.split(words)],
            cwd=self.folder,
            env=self._environment,
            input=stdin.encode(),
            stdout=self._out,
            stderr=subprocess.STDOUT,
        )
        if finished.returncode not in expect:
            raise invalid("The tour stopped at the command above.")
