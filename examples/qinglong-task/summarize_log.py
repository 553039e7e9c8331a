"""A QingLong task: summarize the end of a log, and send that through QingLong's notifications.

QingLong's container keeps only /ql/data, so the install and the root go there. Once, inside it:

    python3 -m venv /ql/data/prompts/venv
    /ql/data/prompts/venv/bin/pip install /path/to/this/checkout
    export QL3_ROOT=/ql/data/prompts/root PATH=/ql/data/prompts/venv/bin:$PATH
    ql3 init && ql3 provider add ... && ql3 package publish /path/to/this/checkout/examples/ops

Then add this script as a task, and set SUMMARY_LOG to the log's path.
"""

import hashlib
import os
import subprocess
import sys
from collections import deque
from pathlib import Path

HOME = Path(os.environ.get("QL_DATA_DIR", "/ql/data")) / "prompts"
ALREADY_DONE, CUT_SHORT, TRY_LATER = 3, 4, 75

log = Path(os.environ["SUMMARY_LOG"])
with log.open("rb") as lines:
    ending = b"".join(deque(lines, maxlen=2000))

# The same log, unchanged since the last run, is neither billed nor sent twice.
status = log.stat()
facts = f"{log}:{status.st_size}:{status.st_mtime_ns}{os.environ.get('SUMMARY_RETRY', '')}"
version = hashlib.sha256(facts.encode()).hexdigest()
command = [HOME / "venv/bin/ql3", "prompt", "execute", "ops/summarize-log", "--errors", "replace"]
# It cuts the log to what the model can take, and waits for a busy provider.
finished = subprocess.run(
    [*command, "--fit", "tail", "--retry-for", "10m", "--request-id", version],
    input=ending,
    capture_output=True,
    # QingLong's PYTHONPATH holds its tasks' packages and start-up hooks, and none of ours.
    env={**os.environ, "QL3_ROOT": str(HOME / "root"), "PYTHONPATH": ""},
)
notify = QLAPI.notify  # noqa: F821 (QingLong provides it to every task)
if finished.returncode in (0, CUT_SHORT):
    notify(f"Summary of {log.name}", finished.stdout.decode().strip())
elif finished.returncode != ALREADY_DONE:
    advice = (
        "Run the task again later."
        if finished.returncode == TRY_LATER
        else "To run it again on purpose, which may be billed again, set the environment variable "
        "SUMMARY_RETRY to a new value."
    )
    notify(f"No summary of {log.name}", f"{finished.stderr.decode().strip()}\n{advice}")
    sys.exit(finished.returncode)
