"""The names in a root that backing up and restoring must agree on."""

import re
from pathlib import Path

from django.db import connection

from qinglong.core.locations import Paths
from qinglong.core.refusals import invalid

_USUAL = Paths.under(Path())

DATABASE = str(_USUAL.database)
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


def require_sqlite(command: str) -> None:
    if connection.vendor != "sqlite":
        raise invalid(
            f"`ql3 {command}` is for a root with SQLite, and QL3_DATABASE_URL is set.",
            hint="For PostgreSQL use pg_dump and a copy of the root: see docs/operations.md.",
        )
