"""A primary, its synchronous standby and two replicas, with two links that can be cut."""

import tempfile
from pathlib import Path

from tests.support.partition import Link
from tests.support.postgres import Cluster
from tests.support.provider import FakeProvider
from tests.support.server import Server
from tests.support.site import Site
from tests.support.waiting import wait_until


class Stage:
    """`old` is the first primary. The standby `new` and replica 0 each reach it over a link."""

    def __init__(self, stack):
        self._stack = stack
        self.old = old = stack.enter_context(Cluster(wal_keep_size="512MB")).create()
        self.new = new = stack.enter_context(Cluster())
        self.replica_link = stack.enter_context(Link(old.port))
        self.standby_link = stack.enter_context(Link(old.port))
        new.follow(old)
        self._replicate_over_the_link()
        # Once promoted, it too must acknowledge nothing that it alone holds.
        new.require_synchronous_standby()

        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ql3-drill-")))
        self.site = site = Site(folder, self._url_through(old.port))
        self.provider = stack.enter_context(FakeProvider())
        self.provider.holds(seconds=0.05)
        site.ok("init")
        site.add_provider(self.provider.url)
        site.publish()
        # Admissions then take turns under a lock, which a replica may hold as it is cut off.
        site.ok("budget", "set", "--window", "day", "--calls", 1_000_000)
        self.members = {
            name: site.add_member(name, "operator", type="api_app")
            for name in ("service", "former", "unheard")
        }
        self.servers = []
        self.start_replica(QL3_DATABASE_URL=self._url_through(self.replica_link.port))
        self.start_replica()

    def start_replica(self, **settings):
        self.servers.append(self._stack.enter_context(Server(self.site, "--ai", **settings)))

    def clients(self, name):
        """One for each replica."""
        token = self.members[name].token
        return [self._stack.enter_context(server.client(token)) for server in self.servers]

    def fail_over(self):
        old, new = self.old, self.new
        # Fenced: every process is dead, and it will next start as a standby.
        old.kill()
        new.run("pg_ctl", "promote", "-D", new.data)
        new.sql("CHECKPOINT")
        old.run("pg_rewind", "-D", old.data, "--source-server", new.url(), "--write-recovery-conf")
        old.follow(new)

    def _url_through(self, port):
        return f"postgresql://postgres@127.0.0.1:{port},127.0.0.1:{self.new.port}/postgres"

    def _replicate_over_the_link(self):
        port = self.standby_link.port
        source = f"host=127.0.0.1 port={port} user=postgres"
        self.new.sql(f"ALTER SYSTEM SET primary_conninfo = '{source}'")
        self.new.sql("SELECT pg_reload_conf()")
        receiving = "SELECT sender_port FROM pg_stat_wal_receiver WHERE status = 'streaming'"
        wait_until(lambda: self.new.sql(receiving) == [(port,)])
