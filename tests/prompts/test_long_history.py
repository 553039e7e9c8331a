"""A request's work must not grow with the runs before it. Work is counted, not timed."""

from contextlib import contextmanager

import pytest
from django.db import connection
from django.db.backends.signals import connection_created

from tests.support.history import write_history
from tests.support.server import Server
from tests.support.waiting import wait_until

PAST_ROWS = 3000
ROWS_READ = """
    SELECT (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'prompts_run')
         + (SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = 'prompts_run')
"""
OTHER_SESSIONS = """
    SELECT 1 FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'qinglong'
"""


@pytest.fixture(autouse=True)
def budgets(site, service):
    """Made-up history is older than these windows."""
    site.ok("budget", "set", "--window", "hour", "--calls", "1000")
    site.ok("budget", "set", "--window", "minute", "--calls", "1000", "--per-caller")


@contextmanager
def counting_steps():
    steps = []

    def watch(connection, **details):
        connection.connection.set_progress_handler(lambda: steps.append(1), 1)

    connection_created.connect(watch)
    try:
        yield steps
    finally:
        connection_created.disconnect(watch)


@pytest.mark.sqlite
def test_sqlite_does_not_step_through_past_runs(site):
    site.execute(request_id="opens-the-tallies")
    with counting_steps() as at_first:
        assert [site.execute(request_id="early").status for _ in range(2)] == [0, 3]
    write_history(PAST_ROWS)

    with counting_steps() as later:
        assert [site.execute(request_id="late").status for _ in range(2)] == [0, 3]

    assert 0 < len(later) < len(at_first) + PAST_ROWS


@pytest.mark.postgresql
@pytest.mark.parametrize("analyzed", [False, True])
def test_postgresql_does_not_read_past_runs(site, service, analyzed):
    with Server(site, "--ai") as server, server.client(service.token) as api:
        for phase in ("early", "late"):
            # Enough for the prepared statements to settle on their plans, then a replay.
            for number in [*range(12), 0]:
                api.execute(f"{phase}-{number}").raise_for_status()
            if phase == "early":
                write_history(PAST_ROWS)
                connection.close()
            if phase == "early" and analyzed:
                site.sql("ANALYZE")

    wait_until(lambda: not site.sql(OTHER_SESSIONS))  # A session reports its reads as it ends.
    assert 0 < site.sql(ROWS_READ)[0][0] < PAST_ROWS
