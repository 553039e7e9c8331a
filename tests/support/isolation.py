"""Setting up Django in this process, with the developer's own installation out of reach."""

import os
import tempfile
from pathlib import Path

import django


def set_up_django():
    for name in list(os.environ):
        if name.startswith("QL3_") and not name.startswith("QL3_TEST_"):
            del os.environ[name]
    os.environ["QL3_ROOT"] = str(Path(tempfile.gettempdir()) / "ql3-no-such-root")
    os.environ["DJANGO_SETTINGS_MODULE"] = "qinglong.settings.commands"
    django.setup()
