"""PostgreSQL, pooled."""

import select
from typing import Any

from django.db.backends.postgresql import base
from gevent import monkey
from psycopg.pq import TransactionStatus

from qinglong.server.databases.pool import Pool, Pooled

_poll = monkey.get_original("select", "poll")


def _is_reusable(session: Any) -> bool:
    if session.closed or session.pgconn.transaction_status != TransactionStatus.IDLE:
        return False
    # An idle connection has nothing to read, unless the server has gone. No round trip needed.
    poller = _poll()
    poller.register(session.fileno(), select.POLLIN)
    return not poller.poll(0)


class DatabaseWrapper(Pooled, base.DatabaseWrapper):
    sessions = Pool(_is_reusable)
