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
ALREADY_DONE, CUT_SHORT = 3, 4

log = Path(os.environ["SUMMARY_LOG"])
with log.open("rb") as lines:
    ending = b"".join(deque(lines, maxlen=200))

# The same log, unchanged since the last run, is neither billed nor sent twice.
status = log.stat()
version = hashlib.sha256(f"{log}:{status.st_size}:{status.st_mtime_ns}".encode()).hexdigest()
finished = subprocess.run(
    [HOME / "venv/bin/ql3", "prompt", "execute", "ops/summarize-log", "--request-id", version],
    input=ending,
    stdout=subprocess.PIPE,
    env={**os.environ, "QL3_ROOT": str(HOME / "root")},
)
if finished.returncode in (0, CUT_SHORT):
    # QingLong provides QLAPI to every task.
    QLAPI.notify(f"Summary of {log.name}", finished.stdout.decode().strip())  # noqa: F821
elif finished.returncode != ALREADY_DONE:
    sys.exit(finished.returncode)
