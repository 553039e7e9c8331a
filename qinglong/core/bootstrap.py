"""Setting Django up late and quickly, since a command's time is mostly its imports."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec


def set_up_django(*, with_server: bool) -> None:
    """Settings that are already configured, as a command file's are, stay as they are."""
    with loading():
        import django
        from django.apps import apps

        if not apps.ready:
            module = fullest_settings() if with_server else "qinglong.settings.commands"
            os.environ["DJANGO_SETTINGS_MODULE"] = module
            django.setup(set_prefix=False)


@contextmanager
def loading() -> Iterator[None]:
    """Keep the garbage collector off imported objects, which live as long as the process."""
    # With click and rich installed, httpx would load its own command line too.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    was_enabled, loaded = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > loaded:
            gc.freeze()
        if was_enabled:
            gc.enable()


def fullest_settings() -> str:
    return "qinglong.settings.server" if server_is_installed() else "qinglong.settings.commands"


def server_is_installed() -> bool:
    return all(find_spec(module) for module in ("gevent", "gunicorn", "rest_framework", "axes"))
