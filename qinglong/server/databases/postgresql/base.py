"""PostgreSQL, pooled, with the statements of every request prepared."""

import select
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.backends.postgresql import base
from gevent import monkey
from psycopg.pq import TransactionStatus

from qinglong.core.statements import Row
from qinglong.server.databases.pool import Pool, Pooled

# A prepared statement keeps its plan, and one made for a small table would still scan it once it
# has grown. So plans are made afresh after this many runs.
_RUNS_PER_PLAN = 2000

_poll = monkey.get_original("select", "poll")


def _is_reusable(session: Any) -> bool:
    if session.closed or session.pgconn.transaction_status != TransactionStatus.IDLE:
        return False
    # An idle connection has nothing to read, unless the server has gone. No round trip needed.
    poller = _poll()
    poller.register(session.fileno(), select.POLLIN)
    return not poller.poll(0)


class _Prepared:
    """One connection's prepared statements."""

    def __init__(self, session: Any) -> None:
        self._session = session
        # A cursor that repeats its statement keeps what it has worked out about the types.
        self._cursors: dict[str, Any] = defaultdict(session.cursor)
        self._runs = 0

    def run(self, sql: str, values: Sequence[object]) -> list[Row]:
        self._runs += 1
        if self._runs % _RUNS_PER_PLAN == 0:
            self._session.execute("DISCARD PLANS")
        cursor = self._cursors[sql].execute(sql, values, prepare=True)
        return cursor.fetchall() if cursor.pgresult.nfields else []


class DatabaseWrapper(Pooled, base.DatabaseWrapper):
    sessions = Pool(_is_reusable)

    def open_session(self, parameters: dict[str, Any]) -> Any:
        session = super().open_session(parameters)
        # Nothing is prepared unasked: the best plan for a filtered page depends on its values.
        session.prepare_threshold = sys.maxsize
        session.prepared = _Prepared(session)
        return session

    def run_prepared(self, sql: str, values: Sequence[object]) -> list[Row]:
        if self.connection is None:
            self.ensure_connection()
        with self.wrap_database_errors:
            return self.connection.prepared.run(sql, values)  # type: ignore[no-any-return]
