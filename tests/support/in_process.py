"""A Site whose `run` calls the same commands inside the test process, which is far quicker."""

import io
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from unittest import mock

import pytest
from django.db import connections
from django.test import override_settings

from qinglong.cli import load_command
from qinglong.core.root import Paths
from qinglong.settings.base import postgresql_database, sqlite_database
from tests.support.site import Finished, Site


class InProcessSite(Site):
    @contextmanager
    def active(self):
        paths = Paths.under(self.root)
        if self.database_url:
            database = postgresql_database(self.database_url)
        else:
            database = sqlite_database(paths.database, busy_timeout_ms=15_000)
        connections.settings.update(connections.configure_settings({"default": database}))
        connections["default"] = connections.create_connection("default")
        with override_settings(QL3_PATHS=paths, QL3_DATABASE_URL=self.database_url or ""):
            yield self
        connections.close_all()

    def run(self, name, *words, stdin=""):
        piped = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin))
        stdout, stderr = io.StringIO(), io.StringIO()
        with (
            mock.patch.object(sys, "stdin", piped),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
            pytest.raises(SystemExit) as exited,
        ):
            load_command(name).run_from_argv(["ql3", f"ql3_{name}", *map(str, words)])
        return Finished(exited.value.code, stdout.getvalue(), stderr.getvalue())
