"""What a command loads and opens, as seen by an audit hook inside the real process."""

import json
import sys

import pytest

pytestmark = pytest.mark.sqlite

WATCHED_COMMAND = """
import atexit, json, socket, sqlite3, sys

events = []
watched = {"sqlite3.connect", "socket.__new__"}
sys.addaudithook(lambda name, _: name in watched and events.append(name))

class Connection(sqlite3.Connection):
    def close(self):
        events.append("sqlite3.close")
        super().close()

def close_socket(self, close=socket.socket.close):
    events.append("socket.close")
    close(self)

connect = sqlite3.dbapi2.connect
sqlite3.dbapi2.connect = lambda **options: connect(**options, factory=Connection)
socket.socket.close = close_socket
atexit.register(lambda: print(json.dumps([events, list(sys.modules)]), file=sys.stderr))

from qinglong.cli import ql3
ql3()
"""
SERVER_MODULES = {"rest_framework", "django.contrib.admin", "psycopg", "gevent"}


def watch(site, *words):
    finished = site.spawn(*words, program=[sys.executable, "-c", WATCHED_COMMAND]).finish()
    assert finished.status == 0, finished
    events, modules = json.loads(finished.stderr)
    return events, set(modules)


def test_inspect_needs_no_feature_keyring_manifest_socket_or_http_client(site):
    site.ok("feature", "deactivate")
    for name in ("secret-keyring.json", "output-keyring.json", "providers.json"):
        (site.root / name).unlink()

    events, modules = watch(site, "prompt", "inspect", "notes")

    assert events == ["sqlite3.connect", "sqlite3.close"]
    assert not modules & {"httpx", "cryptography", *SERVER_MODULES}


def test_execute_opens_one_connection_and_closes_it_after_the_gateway(site):
    events, modules = watch(site, *site.execute_words())

    assert events == ["sqlite3.connect", "socket.__new__", "socket.close", "sqlite3.close"]
    assert not modules & SERVER_MODULES
