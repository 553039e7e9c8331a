"""`make drill-ha`: under load, cut two links, kill the primary, promote, and resend everything.

PostgreSQL's programs come from the folder in QL3_TEST_PG_BIN.
"""

import signal
import sys
import time
from contextlib import ExitStack

from drills.failover import checks, partitions
from drills.failover.load import CALLERS, Load
from drills.failover.stage import Stage
from drills.report import Report
from tests.support.postgres import find_programs
from tests.support.waiting import wait_until

_AWAITING_THE_STANDBY = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


def main():
    if find_programs() is None:
        sys.exit("Set QL3_TEST_PG_BIN to the folder that holds PostgreSQL's programs.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    report = Report()
    with ExitStack() as stack:
        drill(Stage(stack), report)
    return report.conclude()


def drill(stage, report):
    site, old, new = stage.site, stage.old, stage.new
    report.note(f"PostgreSQL {old.sql('SHOW server_version')[0][0]}, with a synchronous standby")
    clients = stage.clients("service")
    load = Load(clients)
    with load.running():
        load.wait_for_answers_from_each_replica()
        partitions.cut_off_a_replica(report, stage, load)
        partitions.cut_off_the_standby(report, stage, load)
        site.ok("access", "revoke", "former")
        [(written,)] = old.sql("SELECT pg_current_wal_lsn()::text")
        wait_until(
            lambda: new.sql("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", [written])[0][0]
        )
        catalogs = [checks.read_catalog(site, old), checks.read_catalog(site, new)]

        # So the primary dies with commits that its standby will never have.
        stage.standby_link.cut()
        wait_until(lambda: old.sql(_AWAITING_THE_STANDBY)[0][0])
        killed_at, before = time.monotonic(), len(load.acknowledged)
        stage.fail_over()
        wait_until(lambda: clients[0].get("/readyz").is_success)
        seconds = time.monotonic() - killed_at
        report.note(f"Killed the primary after {before} answers; ready again in {seconds:.1f} s")
        load.wait_for_answers_from_each_replica()
    catalogs.append(checks.read_catalog(site, new))

    report.check(
        "Both running replicas answered again, without a restart",
        all(server.process.poll() is None for server in stage.servers),
        f"{len(load.acknowledged) - before} answers",
    )
    checks.check_databases(report, old, new, catalogs)
    settled = checks.settled_among(load.acknowledged, stage.servers)
    unsettled = len(load.acknowledged) - len(settled)
    report.check(
        "Only calls that a cut caught in flight were answered and not settled",
        unsettled <= 3 * CALLERS,
        f"{unsettled} calls",
    )
    checks.check_survivors(report, new, load, settled)
    for _ in range(2):
        stage.start_replica()
    checks.check_resending(report, load, settled, stage.clients("service"), stage.provider)
    statuses = [client.execute("late").status_code for client in stage.clients("former")]
    report.check(
        "A revocation from before the failover holds on all four replicas", statuses == [401] * 4
    )


if __name__ == "__main__":
    sys.exit(main())
