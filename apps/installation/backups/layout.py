"""The names in a root that backing up and restoring must agree on."""

import re
from pathlib import Path

from qinglong.core.locations import Paths

_USUAL = Paths.under(Path())

DATABASE = str(_USUAL.database)
# In a backup of PostgreSQL, it stands in for the database file.
DUMP = "qinglong.pgdump"
MANIFEST = str(_USUAL.manifest)
ENV_FILE = str(_USUAL.env_file)
STAGING = ".restoring"
# The file system's own folder, in a root that is a mount point.
LOST_AND_FOUND = "lost+found"


def is_transient(name: str) -> bool:
    """SQLite's side files, the drafts of a killed command, and what is not the root's at all."""
    return (
        name in {f"{DATABASE}-{side}" for side in ("wal", "shm", "journal")}
        or name.partition("/")[0] in (STAGING, LOST_AND_FOUND)
        or re.fullmatch(r"\..+\.[0-9a-f]{12}\.tmp", Path(name).name) is not None
    )
