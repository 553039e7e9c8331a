"""A Site whose `run` calls the same commands inside the test process, which is far quicker."""

import io
import os
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from unittest import mock

import pytest
from django.db import connections
from django.test import override_settings

from apps.doors.command_line.running import run_command
from qinglong.core.locations import Paths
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
            mock.patch.dict(os.environ, self.environment),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
            pytest.raises(SystemExit) as exited,
        ):
            sys.exit(run_command(name, list(map(str, words))))
        return Finished(exited.value.code, stdout.getvalue(), stderr.getvalue())
