"""Where an installation keeps its files."""

from pathlib import Path

import msgspec
from django.conf import settings


class Paths(msgspec.Struct, frozen=True, kw_only=True):
    root: Path
    database: Path
    peppers: Path
    credential: Path
    secret_keyring: Path
    output_keyring: Path
    manifest: Path

    @classmethod
    def under(cls, root: Path, **elsewhere: Path) -> "Paths":
        usual = {
            "database": root / "qinglong.sqlite3",
            "peppers": root / "peppers",
            "credential": root / "credential.json",
            "secret_keyring": root / "secret-keyring.json",
            "output_keyring": root / "output-keyring.json",
            "manifest": root / "providers.json",
        }
        return cls(root=root, **usual | elsewhere)

    @property
    def env_file(self) -> Path:
        return self.root / ".env"


def paths() -> Paths:
    configured: Paths = settings.QL3_PATHS
    return configured
