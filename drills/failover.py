"""`make drill-ha`: kill the primary under load, promote its standby, and resend everything.

PostgreSQL's programs come from the folder in QL3_TEST_PG_BIN.
"""

import itertools
import json
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from drills.report import Report
from tests.support.postgres import Cluster, find_programs
from tests.support.provider import FakeProvider
from tests.support.server import Server
from tests.support.site import TEMPLATE_MARKER, Site
from tests.support.waiting import wait_until

CALLERS = 16
ANSWERS_PER_PHASE = 300
MAX_REQUESTS = 20_000

# The product's own query and its own pure function, with no audit row: a standby cannot write.
READ_CATALOG = """
import django, msgspec
django.setup()
from apps.packages.publications import read_current
from apps.prompts.catalog import catalog_of
print(msgspec.json.encode(catalog_of(read_current("default", "notes"))).decode())
"""


class Load:
    """Callers who each send fresh ids, and remember what they were told."""

    def __init__(self, clients):
        self.sent = []
        self.acknowledged = {}
        self.answers_by_replica = Counter()
        self._clients = clients
        self._numbers = itertools.count()
        self._stop = threading.Event()

    @contextmanager
    def running(self):
        with ThreadPoolExecutor(CALLERS) as pool:
            callers = [pool.submit(self._call, n % len(self._clients)) for n in range(CALLERS)]
            try:
                yield
            finally:
                self._stop.set()
        for caller in callers:
            caller.result()

    def wait_for_answers_from_each_replica(self):
        goals = [self.answers_by_replica[n] + ANSWERS_PER_PHASE // 2 for n in (0, 1)]
        wait_until(lambda: all(self.answers_by_replica[n] >= goals[n] for n in (0, 1)))

    def _call(self, replica):
        while not self._stop.is_set() and (number := next(self._numbers)) < MAX_REQUESTS:
            request_id = f"id-{number}"
            self.sent.append(request_id)
            response = send(self._clients[replica], request_id)
            if response.is_success:
                self.acknowledged[request_id] = response.json()["runId"]
                self.answers_by_replica[replica] += 1
            else:
                self._stop.wait(0.1)


def send(client, request_id):
    return client.execute(request_id, f"input-of {request_id}")


def main():
    if find_programs() is None:
        sys.exit("Set QL3_TEST_PG_BIN to the folder that holds PostgreSQL's programs.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    report = Report()
    with ExitStack() as stack:
        drill(stack, report)
    return report.conclude()


def drill(stack, report):
    old, new = stack.enter_context(Cluster(wal_keep_size="512MB")), stack.enter_context(Cluster())
    new.follow(old.create())
    # Once promoted, it too must acknowledge nothing that it alone holds.
    new.require_synchronous_standby()
    report.note(f"PostgreSQL {old.sql('SHOW server_version')[0][0]}, with a synchronous standby")

    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ql3-drill-")))
    hosts = f"127.0.0.1:{old.port},127.0.0.1:{new.port}"
    site = Site(folder, f"postgresql://postgres@{hosts}/postgres")
    provider = stack.enter_context(FakeProvider())
    provider.holds(seconds=0.05)
    site.ok("init")
    site.add_provider(provider.url)
    site.publish()
    service, former = (
        site.add_member(name, "operator", type="api_app") for name in ("service", "former")
    )

    def start_replicas():
        servers = [stack.enter_context(Server(site, "--ai")) for _ in range(2)]
        return servers, [stack.enter_context(server.client(service.token)) for server in servers]

    servers, clients = start_replicas()
    load = Load(clients)
    with load.running():
        load.wait_for_answers_from_each_replica()
        site.ok("access", "revoke", "former")
        [(written,)] = old.sql("SELECT pg_current_wal_lsn()::text")
        wait_until(
            lambda: new.sql("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", [written])[0][0]
        )
        catalogs = [read_catalog(site, old), read_catalog(site, new)]

        killed_at, before = time.monotonic(), len(load.acknowledged)
        fail_over(old, new)
        wait_until(lambda: clients[0].get("/readyz").is_success)
        seconds = time.monotonic() - killed_at
        report.note(f"Killed the primary after {before} answers; ready again in {seconds:.1f} s")
        load.wait_for_answers_from_each_replica()
    catalogs.append(read_catalog(site, new))

    report.check(
        "Both running replicas answered again, without a restart",
        all(server.process.poll() is None for server in servers),
        f"{len(load.acknowledged) - before} answers",
    )
    check_databases(report, old, new, catalogs)
    check_survivors(report, new, load)
    fresh_servers, fresh_clients = start_replicas()
    check_resending(report, load, clients + fresh_clients, provider)
    statuses = [
        stack.enter_context(each.client(former.token)).execute("late").status_code
        for each in servers + fresh_servers
    ]
    report.check(
        "A revocation from before the failover holds on all four replicas", statuses == [401] * 4
    )


def fail_over(old, new):
    # Fenced: every process is dead, and it will next start as a standby.
    old.kill()
    new.run("pg_ctl", "promote", "-D", new.data)
    new.sql("CHECKPOINT")
    old.run("pg_rewind", "-D", old.data, "--source-server", new.url(), "--write-recovery-conf")
    old.follow(new)


def read_catalog(site, cluster):
    environment = site.environment | {
        "QL3_DATABASE_URL": f"{cluster.url()}?target_session_attrs=any",
        "DJANGO_SETTINGS_MODULE": "qinglong.settings.commands",
    }
    finished = site.spawn("-c", READ_CATALOG, program=[sys.executable], env=environment).finish()
    assert finished.status == 0, finished.stderr
    return finished.stdout


def check_databases(report, old, new, catalogs):
    catalog = json.loads(catalogs[0])
    report.check(
        "The primary, the standby and the promoted standby give one catalog",
        len(set(catalogs)) == 1,
    )
    report.check(
        "It is found and active, and holds no template or input",
        (catalog["found"], catalog["publicationState"]) == (True, "active")
        and not any(marker in catalogs[0] for marker in (TEMPLATE_MARKER, "input-of")),
    )
    report.check(
        "The promoted standby is on timeline 2",
        new.sql("SELECT timeline_id FROM pg_control_checkpoint()") == [(2,)],
    )
    report.check(
        "The old primary rejoined as a read-only synchronous standby",
        old.sql("SHOW transaction_read_only") == [("on",)]
        and new.sql("SELECT sync_state FROM pg_stat_replication") == [("sync",)],
    )


def check_survivors(report, database, load):
    finalized = dict(
        database.sql(
            "SELECT request_id, 'ppr:' || replace(id::text, '-', '') FROM prompts_run "
            "WHERE status = 'succeeded' "
            "AND 2 = (SELECT count(*) FROM prompts_receipt WHERE run_id = id)"
        )
    )
    audited = {
        row
        for (row,) in database.sql(
            "SELECT request_id FROM audit_securityaudit WHERE outcome = 'allowed'"
        )
    }
    acknowledged = load.acknowledged
    lost = [each for each, run_id in acknowledged.items() if finalized.get(each) != run_id]
    report.none("Every acknowledged run kept both its receipts", lost, f"{len(acknowledged)} runs")
    report.none("Every acknowledged run kept its audit row", acknowledged.keys() - audited)


def check_resending(report, load, clients, provider):
    def resend(numbered):
        number, request_id = numbered
        return send(clients[number % len(clients)], request_id).json()

    with ThreadPoolExecutor(CALLERS) as pool:
        replies = dict(zip(load.sent, pool.map(resend, enumerate(load.sent)), strict=True))
    outcomes = Counter(reply.get("status") or reply["reason"] for reply in replies.values())
    report.note(
        f"Resent all {len(replies)} ids to two old and two fresh replicas: {dict(outcomes)}"
    )
    changed = [
        each
        for each, run_id in load.acknowledged.items()
        if (replies[each].get("status"), replies[each].get("runId")) != ("existing", run_id)
    ]
    report.none("Every acknowledged id replayed its own receipt", changed)
    calls = Counter(call.text.split()[-1] for call in provider.calls)
    report.none(
        "No id reached the provider twice",
        [each for each, count in calls.items() if count > 1],
        f"{len(calls)} ids reached it",
    )


if __name__ == "__main__":
    sys.exit(main())
