"""`ql3 migrate`."""

from argparse import Namespace

from apps.installation.schema import upgrade
from qinglong.core.commands import Backend, command
from qinglong.core.reports import Report


@command("migrate")
def migrate(options: Namespace, backend: Backend) -> Report:
    """Bring the database's tables and triggers up to date, after an upgrade."""
    applied = upgrade()
    lines = [*(f"Applied {name}." for name in applied), "The database is up to date."]
    return Report({"applied": applied}, "\n".join(lines))
