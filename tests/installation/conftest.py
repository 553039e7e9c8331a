import os

import pytest

from tests.support.postgres import find_programs
from tests.support.site import Site


@pytest.fixture(autouse=True)
def client_programs(monkeypatch):
    """pg_dump and pg_restore of the same version as the tests' server."""
    if programs := find_programs():
        monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)


@pytest.fixture
def elsewhere(request, database, tmp_path):
    """A place to restore to: no root yet, and on PostgreSQL an empty database."""
    (tmp_path / "elsewhere").mkdir()
    if database == "sqlite":
        return Site(tmp_path / "elsewhere")
    cluster, name = request.getfixturevalue("postgres"), f"restored_{os.urandom(4).hex()}"
    cluster.sql(f"CREATE DATABASE {name}")
    return Site(tmp_path / "elsewhere", cluster.url(name))


@pytest.fixture
def key_file(site):
    """What `ql3 keys recovery` printed."""
    (site.folder / "key.txt").write_text(site.run("keys", "recovery").stdout)
    return site.folder / "key.txt"
