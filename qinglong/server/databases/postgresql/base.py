"""PostgreSQL, pooled, with the statements of every request sent through a pipeline."""

import select
from collections.abc import Sequence
from typing import Any

from django.db.backends.postgresql import base
from gevent import monkey
from psycopg.pq import TransactionStatus

from qinglong.core.statements import Row
from qinglong.server.databases.pool import Pool, Pooled
from qinglong.server.databases.postgresql.pipeline import Pipeline

_poll = monkey.get_original("select", "poll")


def _is_reusable(session: Any) -> bool:
    if session.closed or session.pgconn.transaction_status != TransactionStatus.IDLE:
        return False
    if session.statements.waiting:
        return False
    # An idle connection has nothing to read, unless the server has gone. No round trip needed.
    poller = _poll()
    poller.register(session.fileno(), select.POLLIN)
    return not poller.poll(0)


class DatabaseWrapper(Pooled, base.DatabaseWrapper):
    sessions = Pool(_is_reusable)

    def open_session(self, parameters: dict[str, Any]) -> Any:
        session = super().open_session(parameters)
        session.statements = Pipeline(session)
        return session

    def run_pipelined(self, sql: str, values: Sequence[object], *, wait: bool) -> list[Row]:
        if self.connection is None:
            self.ensure_connection()
        self.connection.statements.add(sql, values)
        return self._send() if wait or not self.in_atomic_block else []

    def create_cursor(self, name: str | None = None) -> Any:
        if self.connection.statements.waiting:
            self._send()
        return super().create_cursor(name)

    def _commit(self) -> None:
        if self.connection is not None:
            self.run_pipelined("COMMIT", (), wait=True)

    def _rollback(self) -> None:
        if self.connection is not None:
            self.connection.statements.waiting.clear()
        super()._rollback()  # type: ignore[misc]

    def _send(self) -> list[Row]:
        with self.wrap_database_errors:
            rows: list[Row] = self.connection.statements.send()
            return rows
