"""Keeping other programs' packages from shadowing ours. It must import nothing but Python's own."""

import os
import sys
from pathlib import Path


def prefer_own_packages() -> None:
    """QingLong sets PYTHONPATH for every task, and it may hold an old httpx. Search it last."""
    home = str(Path(__file__).parents[1])
    named = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    foreign = set(map(os.path.abspath, named)) - {home}
    sys.path.sort(key=lambda entry: entry in foreign)
